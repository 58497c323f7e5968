load("//tests/support:kernel_test.bzl", "kernel_test")

# The formulas, in float64. They share no code with the library.
cc_library(
    name = "reference",
    srcs = ["reference.cc"],
    hdrs = ["reference.h"],
    visibility = [
        "//tests:__subpackages__",
        "//tools:__pkg__",
    ],
)

cc_library(
    name = "loss_case",
    testonly = True,
    srcs = ["loss_case.cc"],
    hdrs = ["loss_case.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":reference",
        "//tests/support",
    ],
)

cc_library(
    name = "random_case",
    testonly = True,
    srcs = ["random_case.cc"],
    hdrs = ["random_case.h"],
    deps = [":loss_case"],
)

kernel_test(
    name = "cross_entropy",
    srcs = [
        "edges_test.cc",
        "sweep_test.cc",
    ],
    guests = [
        ":cross_entropy_large",
        "//tests/ops/normalize",
        "//tests/ops/sample",
    ],
    deps = [":random_case"],
)

kernel_test(
    name = "cross_entropy_large",
    srcs = ["large_test.cc"],
    targets = [],
    deps = ["//tools/bench"],
)

cc_test(
    name = "arguments_test",
    srcs = ["arguments_test.cc"],
    tags = ["arguments"],
    deps = ["//tests/ops:arguments_test"],
)

cc_test(
    name = "plan_test",
    srcs = ["plan_test.cc"],
    deps = [
        "//codegen/ops/cross_entropy",
        "@gtest",
    ],
)
