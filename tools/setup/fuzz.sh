# Runs the libFuzzer targets of tests/fuzz/, one at a time.

fuzz() {
  local seconds=${1:-60} names=("${@:2}") name corpus targets=()
  [[ $seconds =~ ^[1-9][0-9]*$ ]] || die "fuzz takes a number of seconds, and then names"
  ((${#names[@]} > 0)) || mapfile -t names < <(ls tests/fuzz/seeds)
  for name in "${names[@]}"; do
    [[ -d tests/fuzz/seeds/$name ]] || die "there is no fuzz target $name; see tests/fuzz/seeds"
    targets+=("//tests/fuzz:${name}_fuzzer")
  done
  set_up_clang
  # A fuzzer needs none of its data, such as the host target's library.
  bazel build --config=asan "--repo_env=CC=$clang" --output_groups=default "${targets[@]}"
  for name in "${names[@]}"; do
    corpus=$tools_dir/fuzz-corpus/$name
    mkdir -p "$corpus"
    say "fuzzing $name for $seconds s"
    "bazel-bin/tests/fuzz/${name}_fuzzer" "-max_total_time=$seconds" -timeout=60 -verbosity=0 \
      -print_funcs=0 -print_final_stats=1 "-artifact_prefix=$corpus-" "$corpus" "tests/fuzz/seeds/$name"
  done
}
