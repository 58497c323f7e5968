cc_binary(
    name = "kiln",
    srcs = ["kiln.cc"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//tools/cli",
        "@cli11",
    ],
)
