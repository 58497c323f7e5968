package(default_visibility = ["//tests:__subpackages__"])

cc_library(
    name = "arguments_test",
    testonly = True,
    hdrs = ["arguments_test.h"],
    deps = ["//tests/ops:arguments_test"],
)

cc_library(
    name = "batch",
    testonly = True,
    srcs = ["batch.cc"],
    hdrs = ["batch.h"],
    deps = ["//tests/support"],
)

cc_library(
    name = "matrix",
    testonly = True,
    srcs = ["matrix.cc"],
    hdrs = ["matrix.h"],
)

cc_library(
    name = "mirror",
    testonly = True,
    srcs = ["mirror.cc"],
    hdrs = ["mirror.h"],
    deps = [
        ":batch",
        ":matrix",
    ],
)
