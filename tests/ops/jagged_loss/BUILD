load("//tests/support:kernel_test.bzl", "kernel_test")

kernel_test(
    name = "jagged_loss",
    srcs = ["loss_test.cc"],
    targets = ["host"],
    deps = [
        "//tests/ops/cross_entropy:reference",
        "//tests/segments:batch",
    ],
)
