# Files that a release wrote or read. Never change one. Those of 0.2.0 are operator/ and the two
# whose names end in their format's version, 2. The others are 0.1.0's.
cc_test(
    name = "released_test",
    srcs = ["released_test.cc"],
    data = glob([
        "*.json",
        "*.jsonl",
        "*.kernel",
        "operator/*",
    ]),
    deps = [
        "//runtime/custom",
        "//tests/support",
        "@json",
    ],
)
