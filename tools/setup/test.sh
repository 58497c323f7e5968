# Runs the tests and counts their cases. Bazel counts binaries, and calls one whose cases were all
# skipped a pass.

run_tests() {
  local targets=(//...) argument events status=0
  for argument; do
    [[ $argument != //* ]] || targets=()
  done
  events=$(mktemp)
  bazel test --build_event_json_file="$events" "${targets[@]}" "$@" || status=$?
  # The events name this run's reports, cached ones too; bazel-testlogs also holds stale ones.
  awk -v bazel_status="$status" -f tools/setup/count_cases.awk "$events"
  rm -f "$events"
  return "$status"
}
