cc_test(
    name = "cache_test",
    srcs = [
        "cache_test.h",
        "entry_test.cc",
        "fallback_test.cc",
        "faults_test.cc",
        "layers_test.cc",
        "recorder_test.cc",
    ],
    # Some cases become another user, and a sandbox has only one.
    tags = ["no-sandbox"],
    deps = [
        "//runtime/prewarm",
        "//tests/runtime/fakes:rig",
    ],
)

# CI runs the tests with this tag under the sanitizers too.
cc_test(
    name = "concurrency_test",
    srcs = ["concurrency_test.cc"],
    tags = ["concurrency"],
    deps = [
        "//tests/runtime/fakes:driver",
        "//tests/runtime/fakes:rig",
    ],
)
