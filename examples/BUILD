# For the linters. `tools/dev examples` builds these as a user would, against installed files.
[
    cc_binary(
        name = source.split(".")[0],
        srcs = [
            source,
            "machine.h",
            "//runtime:libkiln.so.0",
        ],
        linkopts = ["-ldl"],
        deps = ["//runtime:headers"],
    )
    for source in [
        "loss.c",
        "serve.cc",
    ]
]
