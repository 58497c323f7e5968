load("//tests/support:kernel_test.bzl", "kernel_test")

cc_test(
    name = "safetensors_test",
    srcs = ["safetensors_test.cc"],
    deps = [
        "//tools/safetensors",
        "@gtest",
    ],
)

kernel_test(
    name = "command",
    srcs = ["command_test.cc"],
    data = ["//tools:kiln"],
    deps = [
        "//tests/ops/cross_entropy:reference",
        "//tools/safetensors",
        "@json",
    ],
)

cc_test(
    name = "prewarm_test",
    srcs = [
        "nvrtc_test.cc",
        "prewarm_test.cc",
    ],
    data = [
        "//tests/runtime/fakes:fake_nvrtc.so",
        "//tests/runtime/fakes:libcuda.so.1",
        "//tools:kiln",
    ],
    deps = ["//tests/support"],
)

sh_test(
    name = "toolchain_test",
    srcs = ["toolchain_test.sh"],
    args = [
        "$(location //tools:setup/toolchain.sh)",
        "$(location //tests/runtime/fakes:libcuda.so.1)",
    ],
    data = [
        "//tests/runtime/fakes:libcuda.so.1",
        "//tools:setup/toolchain.sh",
    ],
)
