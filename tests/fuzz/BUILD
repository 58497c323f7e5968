# libFuzzer targets, which `tools/dev fuzz` builds with Clang. Each library is also part of every
# ordinary build, so that it cannot fall behind the code.
FUZZED = {
    "cache_entry": "//runtime/cache",
    "declaration": "//runtime/custom",
    "expression": "//codegen/ops/jagged_evaluate",
    "manifest": "//runtime/prewarm",
    "modifiers": "//codegen/ops/jagged_attention",
    "safetensors": "//tools/safetensors",
    "tuning_table": "//runtime/prewarm",
}

[
    cc_library(
        name = name,
        srcs = [
            "fuzz.h",
            name + ".cc",
        ],
        deps = [library],
        alwayslink = True,
    )
    for name, library in FUZZED.items()
]

[
    cc_binary(
        name = name + "_fuzzer",
        linkopts = ["-fsanitize=fuzzer"],
        tags = ["manual"],
        deps = [name],
    )
    for name in FUZZED
]
