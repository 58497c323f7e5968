"""Tests that run kernels."""

load("@llvm//:defs.bzl", "if_llvm")

def kernel_test(name, srcs, deps = [], targets = ["gpu", "host"], timeout = "long", **attributes):
    """Makes NAME_gpu and NAME_host from the same source.

    Args:
      name: Unique among all kernel tests, as a bundle keeps them in one folder.
      srcs: Compiled once for both.
      deps: Beside //tests/support.
      targets: Where it runs. Without a GPU, the cases of NAME_gpu are skipped.
      timeout: As for cc_test.
      **attributes: As for cc_test.
    """
    native.cc_library(
        name = name,
        testonly = True,
        srcs = srcs,
        deps = deps + ["//tests/support"],
        alwayslink = True,
    )
    for target in targets:
        if target == "host" and not if_llvm([True]):
            continue
        native.cc_test(
            name = "%s_%s" % (name, target),
            deps = [name, "//tests/support:" + target],
            tags = [target],
            timeout = timeout,
            **attributes
        )
