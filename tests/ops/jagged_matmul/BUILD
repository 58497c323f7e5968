load("//tests/support:kernel_test.bzl", "kernel_test")

kernel_test(
    name = "jagged_matmul",
    srcs = ["matmul_test.cc"],
    targets = ["host"],
    deps = ["//tests/segments:mirror"],
)

cc_test(
    name = "arguments_test",
    srcs = ["arguments_test.cc"],
    tags = ["arguments"],
    deps = ["//tests/segments:arguments_test"],
)
