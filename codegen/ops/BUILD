exports_files(["operators.bzl"])
