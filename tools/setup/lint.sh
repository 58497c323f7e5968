# Linters and formatters. Each is installed when there is a file for it, so none is ever skipped.

# Sorts the given files, or else all that git does not ignore, into one array per language.
select_files() {
  local files=() file
  for file; do
    file=$(from_caller "$file")
    [[ -f $file && $file == "$root"/* ]] || die "$file is not a file in this checkout"
    files+=("${file#"$root"/}")
  done
  if (($# == 0)); then
    have git || apt_install git
    mapfile -d '' files < <(git ls-files -z --cached --others --exclude-standard)
    ((${#files[@]} > 0)) || die "cannot list the files: $root is not a git checkout"
  fi

  cpp_files=() bazel_files=() python_files=() shell_files=()
  for file in "${files[@]}"; do
    [[ -f $file ]] || continue # Deleted, but still in the index.
    case /$file in
      *.cc | *.h | *.hpp | *.c | *.cuh) cpp_files+=("$file") ;;
      */BUILD | */WORKSPACE | *.bzl | *.bazel) bazel_files+=("$file") ;;
      *.py | *.pyi) python_files+=("$file") ;;
      *.sh) shell_files+=("$file") ;;
      *) if [[ $(head -c 32 "$file" | tr -d '\0') =~ ^#!.*[/\ ](ba)?sh ]]; then shell_files+=("$file"); fi ;;
    esac
  done
}

# Each version lays code out a little differently.
clang_format() {
  [[ -d $tools_dir/clang-format-19 ]] || wheel_install clang-format-19 'clang-format==19.1.*'
  "$tools_dir/clang-format-19/clang_format/data/bin/clang-format" "$@"
}

# Versions before 22 spend most of their time in system headers.
clang_tidy() {
  set_up_toolchain
  [[ -d $tools_dir/clang-tidy-23 ]] || wheel_install clang-tidy-23 'clang-tidy==23.1.*'
  python3 tools/setup/clang_tidy.py --cache "$tools_dir/tidy-cache" \
    --clang-tidy "$tools_dir/clang-tidy-23/clang_tidy/data/bin/clang-tidy" \
    --files "$@" --bazel "${bazel_command[@]}"
}

buildifier() {
  [[ -x $tools_dir/buildifier/bin/buildifier ]] || conda_install buildifier buildifier=8.5.1
  "$tools_dir/buildifier/bin/buildifier" "$@"
}

ruff() {
  [[ -x $tools_dir/ruff/bin/ruff ]] || wheel_install ruff 'ruff==0.17.*'
  RUFF_NO_CACHE=true "$tools_dir/ruff/bin/ruff" "$@"
}

# Tests need no annotations. The rest is checked against the types of what it imports.
mypy() {
  local file sources=()
  for file; do [[ $file == tests/* ]] || sources+=("$file"); done
  ((${#sources[@]})) || return 0
  set_up_python_env
  "$python_env/bin/mypy" "--cache-dir=$tools_dir/mypy-cache" --no-error-summary "${sources[@]}"
}

shell_check() {
  have shellcheck || apt_install shellcheck
  # The pieces of tools/dev share variables, so they are checked as parts of it.
  local files=("${@/#tools\/setup\/*.sh/tools/dev}")
  printf '%s\n' "${files[@]}" | sort -u | xargs -d '\n' shellcheck --external-sources --check-sourced
}

# Runs a linter and notes its failure, so that one run shows every finding.
check() {
  say "checking with $1"
  "${@:2}" || failed_linters+=("$1")
}

lint() {
  # The rules are native on purpose: the rule sets that would replace them must be downloaded.
  local bazel_warnings=-native-cc-binary,-native-cc-library,-native-cc-test
  bazel_warnings+=,-native-sh-binary,-native-sh-test
  failed_linters=()
  select_files "$@"
  if ((${#bazel_files[@]})); then
    check buildifier buildifier -mode=check -lint=warn -warnings=$bazel_warnings "${bazel_files[@]}"
  fi
  if ((${#shell_files[@]})); then
    check shellcheck shell_check "${shell_files[@]}"
  fi
  if ((${#python_files[@]})); then
    check ruff ruff check --quiet "${python_files[@]}"
    check mypy mypy "${python_files[@]}"
    check ruff-format ruff format --quiet --diff "${python_files[@]}"
  fi
  if ((${#cpp_files[@]})); then
    check clang-format clang_format --dry-run -Werror "${cpp_files[@]}"
    check clang-tidy clang_tidy "${cpp_files[@]}"
  fi
  ((${#failed_linters[@]} == 0)) ||
    die "lint failed: ${failed_linters[*]} ('tools/dev format' mends formatting)"
  say "lint is clean"
}

format() {
  select_files "$@"
  ((${#bazel_files[@]} == 0)) || buildifier "${bazel_files[@]}"
  ((${#python_files[@]} == 0)) || ruff format --quiet "${python_files[@]}"
  ((${#cpp_files[@]} == 0)) || clang_format -i "${cpp_files[@]}"
}
