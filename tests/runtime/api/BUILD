cc_test(
    name = "api_test",
    srcs = [
        "conventions_test.cc",
        "driver_test.cc",
        "manifest_test.cc",
    ],
    deps = [
        "//tests/runtime/fakes:driver",
        "//tests/support",
        "@spdlog",
    ],
)

cc_test(
    name = "plain_c_test",
    srcs = [
        "plain_c_test.c",
        "//runtime:libkiln.so.0",
    ],
    copts = [
        "-std=c99",
        "-pedantic-errors",
    ],
    deps = ["//runtime:headers"],
)

cc_test(
    name = "abi_test",
    srcs = ["abi_test.c"],
    copts = ["-std=c11"],
    deps = ["//runtime:headers"],
)

sh_test(
    name = "library_test",
    srcs = ["library_test.sh"],
    args = [
        "$(location //runtime:libkiln.so.0)",
        "$(locations //runtime:c_headers)",
    ],
    data = [
        "//runtime:c_headers",
        "//runtime:libkiln.so.0",
    ],
)
