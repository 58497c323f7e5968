load("//tests/support:kernel_test.bzl", "kernel_test")

cc_library(
    name = "cases",
    testonly = True,
    srcs = [
        "attention_case.cc",
        "mirror.cc",
        "mods.cc",
    ],
    hdrs = [
        "attention_case.h",
        "mirror.h",
        "mods.h",
    ],
    deps = [
        "//tests/operators/jagged:batch",
        "//tests/reference",
    ],
)

kernel_test(
    name = "jagged_products",
    srcs = [
        "attention_test.cc",
        "matmul_test.cc",
    ],
    deps = [":cases"],
)

cc_test(
    name = "arguments_test",
    srcs = ["arguments_test.cc"],
    tags = ["arguments"],
    deps = ["//tests/operators:arguments_test"],
)
