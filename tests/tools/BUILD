load("//tests/support:kernel_test.bzl", "kernel_test")

cc_test(
    name = "safetensors_test",
    srcs = ["safetensors_test.cc"],
    deps = [
        "//tools/safetensors",
        "@gtest",
    ],
)

kernel_test(
    name = "command",
    srcs = ["command_test.cc"],
    data = ["//tools:kiln"],
    deps = [
        "//tests/reference",
        "//tools/safetensors",
        "@json",
    ],
)

cc_test(
    name = "prewarm_test",
    srcs = ["prewarm_test.cc"],
    data = ["//tools:kiln"],
    deps = ["//tests/support"],
)
