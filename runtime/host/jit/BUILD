cc_library(
    name = "interface",
    hdrs = ["interface.h"],
    visibility = ["//runtime/host:__pkg__"],
)

# Clang and ORC behind that interface: all the code that sees LLVM.
cc_library(
    name = "jit",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["interface.h"],
    ),
    # LLVM's inline functions must behave as their copies in its libraries do.
    copts = [
        "-DNDEBUG",
        "-fno-sanitize=all",
    ],
    visibility = ["//runtime/host:__pkg__"],
    deps = [
        ":interface",
        "@llvm",
    ],
    alwayslink = True,
)
