cc_test(
    name = "plan_test",
    srcs = [
        "fields_test.cc",
        "gemm_config_test.cc",
    ],
    deps = [
        "//codegen",
        "//codegen/gemm",
        "@gtest",
    ],
)

cc_library(
    name = "architectures",
    testonly = True,
    srcs = ["architectures_test.cc"],
    deps = [
        "//runtime/cuda",
        "//runtime/ops",
        "@gtest",
    ],
    alwayslink = True,
)

# tools/setup/test.sh installs the same versions.
[
    cc_test(
        name = "nvrtc_%s_test" % version,
        timeout = "long",
        env = {"KILN_TEST_NVRTC": version},
        tags = tags,
        deps = [":architectures"],
    )
    for version, tags in {
        "12.1": ["full"],
        "12.6": [],
        "12.9": ["full"],
        "13.0": [],
        "13.5": ["full"],
    }.items()
]
