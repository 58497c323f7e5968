load("//tests/support:kernel_test.bzl", "kernel_test")

cc_test(
    name = "search_test",
    srcs = [
        "report_test.cc",
        "search_test.cc",
        "worker_test.cc",
    ],
    tags = ["concurrency"],
    deps = [
        "//tests/support",
        "//tools/tuner",
    ],
)

kernel_test(
    name = "tune",
    srcs = [
        "agreement_test.cc",
        "tune_test.cc",
    ],
    data = ["//tools:kiln"],
    deps = [
        "//tools/safetensors",
        "//tools/tuner",
    ],
)
