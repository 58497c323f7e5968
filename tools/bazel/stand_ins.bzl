"""Stand-ins for the rule sets that Bazel's built-in packages load and would otherwise download.

Kiln uses only native rules, so each stand-in forwards to them or does nothing.
"""

def _files_repository_impl(ctx):
    for path, content in ctx.attr.files.items():
        ctx.file(path[:path.rfind("/") + 1] + "BUILD", "", executable = False)
        ctx.file(path, content, executable = False)

_files_repository = repository_rule(
    implementation = _files_repository_impl,
    attrs = {"files": attr.string_dict()},
)

def _each(template, names):
    return "".join([template.format(name = name) for name in names])

_FORWARD = "def {name}(**kwargs):\n    native.{name}(**kwargs)\n"
_IGNORE = "def {name}(**kwargs):\n    pass\n"
_EMPTY = 'filegroup(name = "{name}", visibility = ["//visibility:public"])\n'

_STAND_INS = {
    "bazel_skylib": {"bzl_library.bzl": _each(_IGNORE, ["bzl_library"])},
    "remote_coverage_tools": {"BUILD": _each(_EMPTY, ["coverage_report_generator", "lcov_merger"])},
    "rules_cc": {
        "cc/defs.bzl": _each(
            _FORWARD,
            ["cc_binary", "cc_library", "cc_test", "cc_toolchain", "cc_toolchain_suite"],
        ),
    },
    "rules_python": {"python/defs.bzl": _each(_IGNORE, ["py_binary", "py_library", "py_test"])},
}

# buildifier: disable=unnamed-macro
def rule_set_stand_ins():
    """Declares every stand-in repository."""
    for name, files in _STAND_INS.items():
        _files_repository(name = name, files = files)
