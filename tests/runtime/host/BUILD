load("@llvm//:defs.bzl", "if_llvm")

NEEDS_LLVM = if_llvm(
    [],
    ["@llvm//:llvm_19_installed"],
)

cc_library(
    name = "small_kernel",
    testonly = True,
    srcs = ["small_kernel.cc"],
    hdrs = ["small_kernel.h"],
    target_compatible_with = NEEDS_LLVM,
    deps = [
        "//runtime/host",
        "@fmt",
        "@gtest",
    ],
)

cc_test(
    name = "host_test",
    srcs = [
        "checks_test.cc",
        "compiler_test.cc",
        "machine_test.cc",
        "math_test.cc",
    ],
    deps = [
        ":small_kernel",
        "//runtime/core",
    ],
)

cc_binary(
    name = "probe",
    testonly = True,
    srcs = ["probe.cc"],
    deps = ["//runtime/host"],
)

cc_test(
    name = "jit_library_test",
    srcs = ["jit_library_test.cc"],
    data = [":probe"],
    target_compatible_with = NEEDS_LLVM,
    deps = ["@gtest"],
)
