"""Tests that run kernels."""

load("@llvm//:defs.bzl", "if_llvm")

def kernel_test(name, srcs, deps = [], targets = ["gpu", "host"], guests = [], timeout = "long", **attributes):
    """Makes NAME_gpu and NAME_host from the same source.

    Args:
      name: Unique among all kernel tests, as a bundle keeps them in one folder.
      srcs: Compiled once for both.
      deps: Beside //tests/support.
      targets: Where it runs. Without a GPU, the cases of NAME_gpu are skipped.
      guests: Kernel tests with no GPU target of their own, whose cases NAME_gpu runs too. Each
        binary holds a copy of the runtime, so this keeps a bundle small.
      timeout: As for cc_test.
      **attributes: As for cc_test.
    """
    native.cc_library(
        name = name,
        testonly = True,
        srcs = srcs,
        deps = deps + ["//tests/support"],
        alwayslink = True,
        visibility = ["//tests:__subpackages__"],
    )
    for target in targets:
        if target == "host" and not if_llvm([True]):
            continue
        native.cc_test(
            name = "%s_%s" % (name, target),
            deps = [name, "//tests/support:" + target] + (guests if target == "gpu" else []),
            tags = [target],
            timeout = timeout,
            **attributes
        )
