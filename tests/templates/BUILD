load("//tests/support:kernel_test.bzl", "kernel_test")

cc_library(
    name = "probe",
    testonly = True,
    srcs = ["probe.cc"],
    hdrs = ["probe.h"],
    deps = ["//tests/support"],
)

kernel_test(
    name = "primitives",
    srcs = ["primitives_test.cc"],
    deps = [":probe"],
)
