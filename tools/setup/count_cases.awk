# Reads Bazel's build events, and prints "N passed, N failed, N skipped" from the reports they name
# and from pytest's.

function count_report(path,    tag, outcome, verdict) {
  RS = "<"
  while ((getline tag < path) > 0) {
    if (tag ~ /^testcase /) {
      outcome = tag ~ / (result="skipped"|status="notrun")/ ? "skipped" : "passed"
      cases[outcome]++
    }
    verdict = tag ~ /^(failure|error) / ? "failed" : tag ~ /^skipped / ? "skipped" : ""
    if (verdict != "" && outcome != "failed") {
      cases[outcome]--
      cases[outcome = verdict]++
    }
  }
  RS = "\n"
  close(path)
}

/^[{]"id":[{]"testResult"/ {
  failed_before = cases["failed"]
  if (match($0, /file:\/\/[^"]*\/test\.xml/)) {
    path = substr($0, RSTART + 7, RLENGTH - 7)
    gsub(/%20/, " ", path)
    count_report(path)
  }
  # A binary can fail after its last case has passed, as when a sanitizer finds a leak.
  if ($0 !~ /"status":"PASSED"/ && cases["failed"] == failed_before) cases["failed"]++
}

END {
  count_report(python_report)
  # A test that does not build leaves no report.
  if (status != 0 && cases["failed"] == 0) cases["failed"] = 1
  printf "%d passed, %d failed, %d skipped\n", cases["passed"], cases["failed"], cases["skipped"]
}
