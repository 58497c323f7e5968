cc_test(
    name = "plan_test",
    srcs = [
        "cross_entropy_test.cc",
        "fields_test.cc",
        "linear_schedule_test.cc",
        "product_config_test.cc",
    ],
    deps = [
        "//codegen",
        "@gtest",
    ],
)

cc_test(
    name = "architectures_test",
    timeout = "long",
    srcs = ["architectures_test.cc"],
    deps = [
        "//runtime/cuda",
        "//runtime/registry",
        "@gtest",
    ],
)
