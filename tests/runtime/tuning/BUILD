cc_test(
    name = "tuning_test",
    srcs = [
        "consult_test.cc",
        "table_test.cc",
    ],
    deps = [
        "//runtime/tuning",
        "//tests/runtime/fakes:rig",
        "//tests/support",
    ],
)
