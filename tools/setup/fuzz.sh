# Runs the libFuzzer targets of tests/fuzz/, one at a time.

# Sets fuzz_compiler to Clang 19 with its sanitizer libraries.
set_up_fuzz_compiler() {
  local conda=$tools_dir/fuzz-clang
  fuzz_compiler=/usr/lib/llvm-19/bin/clang
  if [[ -x $fuzz_compiler ]] &&
    compgen -G '/usr/lib/llvm-19/lib/clang/19/lib/*/libclang_rt.fuzzer*.a' >/dev/null; then
    return
  fi
  if [[ ! -x $conda/bin/clang ]]; then
    apt_offers libclang-rt-19-dev && apt_try_install clang-19 libclang-rt-19-dev && return
    conda_install fuzz-clang clang=19.1.7 compiler-rt=19.1.7
  fi
  fuzz_compiler=$conda/bin/clang
}

fuzz() {
  local seconds=${1:-60} names=("${@:2}") name corpus targets=()
  [[ $seconds =~ ^[1-9][0-9]*$ ]] || die "fuzz takes a number of seconds, and then names"
  ((${#names[@]} > 0)) || mapfile -t names < <(ls tests/fuzz/seeds)
  for name in "${names[@]}"; do
    [[ -d tests/fuzz/seeds/$name ]] || die "there is no fuzz target $name; see tests/fuzz/seeds"
    targets+=("//tests/fuzz:${name}_fuzzer")
  done
  set_up_fuzz_compiler
  bazel build --config=fuzz "--repo_env=CC=$fuzz_compiler" "${targets[@]}"
  for name in "${names[@]}"; do
    corpus=$tools_dir/fuzz-corpus/$name
    mkdir -p "$corpus"
    say "fuzzing $name for $seconds s"
    "bazel-bin/tests/fuzz/${name}_fuzzer" "-max_total_time=$seconds" -timeout=60 -verbosity=0 \
      -print_funcs=0 -print_final_stats=1 "-artifact_prefix=$corpus-" "$corpus" "tests/fuzz/seeds/$name"
  done
}
