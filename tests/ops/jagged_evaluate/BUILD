load("//tests/support:kernel_test.bzl", "kernel_test")

# The formulas, in float64. They share no code with the library.
cc_library(
    name = "reference",
    srcs = ["reference.cc"],
    hdrs = ["reference.h"],
)

kernel_test(
    name = "jagged_evaluate",
    srcs = [
        "edges_test.cc",
        "functions_test.cc",
        "movement_test.cc",
        "sweep_test.cc",
    ],
    guests = [
        ":jagged_evaluate_large",
        "//tests/ops/jagged_loss",
        "//tests/ops/jagged_matmul",
    ],
    deps = [
        ":reference",
        "//tests/segments:batch",
    ],
)

kernel_test(
    name = "jagged_evaluate_large",
    srcs = ["large_test.cc"],
    targets = [],
    deps = [
        "//tests/segments:batch",
        "//tools/bench",
    ],
)

cc_test(
    name = "arguments_test",
    srcs = [
        "arguments_test.cc",
        "views_test.cc",
    ],
    tags = ["arguments"],
    deps = ["//tests/ops:arguments_test"],
)
