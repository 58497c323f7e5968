load("//tests/support:kernel_test.bzl", "kernel_test")

# The formulas, in float64. They share no code with the library.
cc_library(
    name = "reference",
    testonly = True,
    srcs = ["reference.cc"],
    hdrs = ["reference.h"],
    deps = ["//tests/segments:matrix"],
)

cc_library(
    name = "mods",
    testonly = True,
    srcs = ["mods.cc"],
    hdrs = ["mods.h"],
    deps = ["//tests/segments:mirror"],
)

cc_library(
    name = "attention_case",
    testonly = True,
    srcs = [
        "attention_case.cc",
        "pages.cc",
    ],
    hdrs = [
        "attention_case.h",
        "pages.h",
    ],
    deps = [
        ":mods",
        ":reference",
    ],
)

kernel_test(
    name = "jagged_attention",
    srcs = [
        "attention_test.cc",
        "decode_test.cc",
    ],
    deps = [":attention_case"],
)

cc_test(
    name = "arguments_test",
    srcs = ["arguments_test.cc"],
    tags = ["arguments"],
    deps = ["//tests/segments:arguments_test"],
)

cc_test(
    name = "plan_test",
    srcs = ["plan_test.cc"],
    deps = [
        "//codegen/ops/jagged_attention",
        "@gtest",
    ],
)
