package(default_visibility = ["//tests/runtime:__subpackages__"])

cc_library(
    name = "rig",
    testonly = True,
    srcs = ["rig.cc"],
    hdrs = ["rig.h"],
    deps = [
        "//runtime/core",
        "//tests/support",
    ],
)

cc_binary(
    name = "libcuda.so.1",
    testonly = True,
    srcs = [
        "driver.cc",
        "driver.h",
    ],
    linkopts = ["-Wl,-soname,libcuda.so.1"],
    linkshared = True,
    visibility = ["//tests:__subpackages__"],
    deps = ["@cuda"],
)

# A test copies it to the name of any version.
cc_binary(
    name = "fake_nvrtc.so",
    testonly = True,
    srcs = ["nvrtc.cc"],
    linkopts = ["-ldl"],
    linkshared = True,
    visibility = ["//tests:__subpackages__"],
)

# A test that links this has the fake loaded already when Kiln asks for the driver by name.
cc_library(
    name = "driver",
    testonly = True,
    srcs = [":libcuda.so.1"],
    hdrs = [
        "call.h",
        "driver.h",
    ],
    deps = [
        "//runtime:headers",
        "@cuda",
    ],
)
