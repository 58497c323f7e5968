# The extension module. It sees only the C API, and only CPython's stable ABI.
cc_binary(
    name = "_native.abi3.so",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    linkopts = [
        "-Wl,-z,nodelete",
        "-Wl,--version-script=$(location exports.lds)",
    ],
    linkshared = True,
    deps = [
        "exports.lds",
        "//runtime:headers",
        "//runtime/api",
        "@python",
    ],
)
