# Runs the tests and counts their cases. Bazel counts binaries, and calls one whose cases were all
# skipped a pass.

run_tests() {
  local targets=(//...) with_python=1 argument events report status=0
  for argument; do
    [[ $argument != //* ]] || targets=()
    # These choose among Bazel's tests, or build them in a way that Python cannot load.
    [[ ! $argument =~ ^(//|--config|--test_filter|--test_tag_filters) ]] || with_python=
  done
  events=$(mktemp)
  bazel test --build_event_json_file="$events" "${targets[@]}" "$@" || status=$?
  report=$(mktemp)
  [[ -z $with_python ]] || (run_pytest --quiet "--junitxml=$report") || status=$?
  # The events name this run's reports, cached ones too; bazel-testlogs also holds stale ones.
  awk -v status="$status" -v python_report="$report" -f tools/setup/count_cases.awk "$events"
  rm -f "$events" "$report"
  return "$status"
}
