load("//tests/support:kernel_test.bzl", "kernel_test")

cc_library(
    name = "random_case",
    testonly = True,
    srcs = ["random_case.cc"],
    hdrs = ["random_case.h"],
    deps = [
        "//tests/operators:loss_case",
    ],
)

kernel_test(
    name = "cross_entropy",
    srcs = [
        "edges_test.cc",
        "sweep_test.cc",
    ],
    deps = [":random_case"],
)

kernel_test(
    name = "cross_entropy_large",
    srcs = ["large_test.cc"],
    targets = ["gpu"],
    deps = ["//tools/bench"],
)

cc_test(
    name = "arguments_test",
    srcs = ["arguments_test.cc"],
    tags = ["arguments"],
    deps = ["//tests/operators:arguments_test"],
)
