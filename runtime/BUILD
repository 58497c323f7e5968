package_group(
    name = "internal",
    packages = [
        "//runtime/...",
        "//tests/...",
        "//tools/...",
    ],
)

exports_files(["exports.lds"])

filegroup(
    name = "c_headers",
    srcs = glob(["include/**/*.h"]),
    visibility = ["//tests:__subpackages__"],
)

# The public headers, which users include as "kiln.h" and "kiln.hpp".
cc_library(
    name = "headers",
    hdrs = glob(["include/**"]),
    strip_include_prefix = "include",
    visibility = ["//visibility:public"],
    deps = ["@dlpack"],
)

# The number changes only if programs that were linked to an earlier release would stop working.
cc_binary(
    name = "libkiln.so.0",
    linkopts = [
        "-Wl,-soname,libkiln.so.0",
        # A thread that waits for a hung file lock can outlive its runtime.
        "-Wl,-z,nodelete",
        "-Wl,--version-script=$(location exports.lds)",
    ],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [
        "exports.lds",
        "//runtime/api",
    ],
)

genrule(
    name = "unversioned",
    srcs = ["libkiln.so.0"],
    outs = ["libkiln.so"],
    cmd = "cp $< $@",
)
