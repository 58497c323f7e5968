# Runs the tests and counts their cases. Bazel counts binaries, and calls one whose cases were all
# skipped a pass.

export KILN_NVRTC_WHEELS=$tools_dir

# The compilers that tests/codegen/BUILD tries, whichever one the build uses.
set_up_nvrtc_wheels() {
  local versions=(12.6 13.0) version package
  [[ -z ${KILN_TEST_FULL:-} ]] || versions+=(12.1 12.9 13.5)
  for version in "${versions[@]}"; do
    package=nvidia-cuda-nvrtc
    [[ $version != 12.* ]] || package+=-cu12
    [[ -d $tools_dir/nvrtc-$version ]] || wheel_install "nvrtc-$version" "$package==$version.*"
  done
}

run_tests() {
  local targets=(//...) options=(--test_tag_filters=-full) with_python=1 argument events report status=0
  [[ -z ${KILN_TEST_FULL:-} ]] || options=()
  set_up_nvrtc_wheels
  for argument; do
    [[ $argument != //* ]] || targets=()
    [[ $argument != --config=asan ]] || { set_up_clang && options+=("--repo_env=CC=$clang"); }
    # These choose among Bazel's tests, or build them in a way that Python cannot load.
    [[ ! $argument =~ ^(//|--config|--test_filter|--test_tag_filters) ]] || with_python=
  done
  events=$(mktemp)
  bazel test --build_event_json_file="$events" "${options[@]}" "${targets[@]}" "$@" || status=$?
  report=$(mktemp)
  [[ -z $with_python ]] || (run_pytest --quiet "--junitxml=$report") || status=$?
  # The events name this run's reports, cached ones too; bazel-testlogs also holds stale ones.
  awk -v status="$status" -v python_report="$report" -f tools/setup/count_cases.awk "$events"
  rm -f "$events" "$report"
  return "$status"
}
