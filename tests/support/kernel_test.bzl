"""Tests that run kernels."""

load("@llvm//:defs.bzl", "if_llvm")

def kernel_test(name, deps = [], targets = ["gpu", "host"], timeout = "long", **attributes):
    """Makes NAME_gpu and NAME_host from the same source.

    Args:
      name: Unique among all kernel tests, as a bundle keeps them in one folder.
      deps: Beside //tests/support.
      targets: Where it runs. Without a GPU, the cases of NAME_gpu are skipped.
      timeout: As for cc_test.
      **attributes: As for cc_test.
    """
    for target in targets:
        if target == "host" and not if_llvm([True]):
            continue
        native.cc_test(
            name = "%s_%s" % (name, target),
            deps = deps + ["//tests/support:" + target, "//tests/support"],
            tags = [target],
            timeout = timeout,
            **attributes
        )
