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
      *.cc | *.h | *.hpp | *.c | *.cu | *.cuh) cpp_files+=("$file") ;;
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
  local file sources=() schema=() status=0
  for file; do
    case $file in
      tests/*) ;;
      codegen/* | tools/schema/*) schema+=("$file") ;;
      *) sources+=("$file") ;;
    esac
  done
  ((${#sources[@]} + ${#schema[@]})) || return 0
  set_up_python_env
  local run=("$python_env/bin/mypy" "--cache-dir=$tools_dir/mypy-cache" --no-error-summary)
  ((${#sources[@]} == 0)) || "${run[@]}" "${sources[@]}" || status=1
  # The declarations all have one name, so they go by their paths.
  ((${#schema[@]} == 0)) || "${run[@]}" --explicit-package-bases "${schema[@]}" || status=1
  return "$status"
}

shell_check() {
  have shellcheck || apt_install shellcheck
  # The pieces of tools/dev share variables, so they are checked as parts of it.
  local files=("${@/#tools\/setup\/*.sh/tools/dev}")
  printf '%s\n' "${files[@]}" | sort -u | xargs -d '\n' shellcheck --external-sources --check-sourced
}

# Runs `$@ NEW OLD` for each generated file that is out of date, and fails if that does.
for_each_outdated() {
  local staging file status=0
  staging=$(mktemp -d)
  # Without -S, an installed package called `tools` would hide this checkout's.
  if python3 -B -S -m tools.schema.generate "$staging" &&
    ruff format --quiet --config pyproject.toml "$staging"; then
    local files=() sources=()
    mapfile -t files < <(find "$staging" -type f -printf '%P\n')
    mapfile -t sources < <(find "$staging" -name '*.h' -o -name '*.hpp' -o -name '*.cc')
    clang_format -i --style=file:.clang-format "${sources[@]}" || status=1
    for file in "${files[@]}"; do
      cmp -s "$staging/$file" "$file" || "$@" "$staging/$file" "$file" || status=1
    done
  else
    status=1
  fi
  rm -r "$staging"
  return "$status"
}

generate() { for_each_outdated install -D -v -m 644; }

report_outdated() {
  say "$2 is out of date: run 'tools/dev generate'"
  return 1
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
  check generate for_each_outdated report_outdated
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
