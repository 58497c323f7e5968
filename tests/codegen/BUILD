cc_test(
    name = "plan_test",
    srcs = [
        "attention_test.cc",
        "cross_entropy_test.cc",
        "fields_test.cc",
        "linear_schedule_test.cc",
        "product_config_test.cc",
    ],
    deps = [
        "//codegen",
        "//codegen/attention",
        "@gtest",
    ],
)

cc_library(
    name = "architectures",
    testonly = True,
    srcs = ["architectures_test.cc"],
    deps = [
        "//runtime/cuda",
        "//runtime/registry",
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
