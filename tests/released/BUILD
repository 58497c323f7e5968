# Files that Kiln 0.1.0 wrote or read, each in version 1 of its format. Never change one.
cc_test(
    name = "released_test",
    srcs = ["released_test.cc"],
    data = glob([
        "*.json",
        "*.jsonl",
        "*.kernel",
    ]),
    deps = [
        "//tests/support",
        "@json",
    ],
)
