load("//tests/support:kernel_test.bzl", "kernel_test")

cc_library(
    name = "batch",
    testonly = True,
    srcs = ["batch.cc"],
    hdrs = ["batch.h"],
    visibility = ["//tests/operators:__subpackages__"],
    deps = ["//tests/support"],
)

kernel_test(
    name = "jagged",
    srcs = [
        "edges_test.cc",
        "functions_test.cc",
        "loss_test.cc",
        "movement_test.cc",
        "sweep_test.cc",
    ],
    deps = [
        ":batch",
        "//tests/reference",
    ],
)

kernel_test(
    name = "jagged_large",
    srcs = ["large_test.cc"],
    targets = ["gpu"],
    deps = [
        ":batch",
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
    deps = ["//tests/operators:arguments_test"],
)
