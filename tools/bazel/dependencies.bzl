"""Third-party libraries, found on the machine rather than downloaded.

All but LLVM are compiled in, so the products need only glibc and libstdc++ to run.
"""

_LIBRARY = """\
cc_library(
    name = "{name}",
    hdrs = glob(["include/**"], allow_empty = True),
    includes = ["include"],
    visibility = ["//visibility:public"],
{attributes})
"""

def _write_library(ctx, extra = "", **attributes):
    lines = ["    %s = %r,\n" % item for item in attributes.items()]
    ctx.file("BUILD", _LIBRARY.format(name = ctx.name, attributes = "".join(lines)) + extra)

def _first_holding(ctx, folders, entry):
    for folder in folders:
        if ctx.path(folder + "/" + entry).exists:
            return folder
    return None

def _link_headers(ctx, prefix, entries):
    for entry in entries:
        ctx.symlink(prefix + "/include/" + entry, "include/" + entry)

def _from_environment(ctx, names):
    return [ctx.os.environ[name] for name in names if ctx.os.environ.get(name)]

def _missing(header):
    fail("Cannot find %s. `tools/dev setup` installs it; see docs/building.md." % header)

def _system_library_impl(ctx):
    prefixes = _from_environment(ctx, ["KILN_DEPS_PREFIX"]) + ["/usr/local", "/usr"]
    prefix = _first_holding(ctx, prefixes, "include/" + ctx.attr.headers[0])
    if not prefix:
        _missing(ctx.attr.headers[0])
    _link_headers(ctx, prefix, ctx.attr.headers)

    multiarch = ctx.execute(["uname", "-m"]).stdout.strip() + "-linux-gnu"
    folders = [prefix + "/" + folder for folder in ["lib/" + multiarch, "lib64", "lib"]]
    linkopts = []
    for library in ctx.attr.libraries:
        archive = _first_holding(ctx, folders, "lib%s.a" % library)
        shared = _first_holding(ctx, folders, "lib%s.so" % library)
        if archive:
            linkopts.append("%s/lib%s.a" % (archive, library))
        elif shared:
            linkopts += ["%s/lib%s.so" % (shared, library), "-Wl,-rpath," + shared]
        else:
            _missing("lib%s under %s" % (library, prefix))
    if ctx.attr.source:
        ctx.file("library.cc", ctx.attr.source, executable = False)
    _write_library(
        ctx,
        srcs = ["library.cc"] if ctx.attr.source else [],
        copts = ctx.attr.copts,
        defines = ctx.attr.defines,
        deps = ctx.attr.deps,
        linkopts = linkopts + ctx.attr.linkopts,
    )

_system_library = repository_rule(
    implementation = _system_library_impl,
    attrs = {
        "copts": attr.string_list(),
        "defines": attr.string_list(),
        "deps": attr.string_list(),
        "headers": attr.string_list(doc = "Entries of include/; the first one locates the prefix."),
        "libraries": attr.string_list(doc = "In link order; an archive is preferred."),
        "linkopts": attr.string_list(),
        "source": attr.string(doc = "The text of a file to compile into the library."),
    },
    environ = ["KILN_DEPS_PREFIX"],
    local = True,
)

def _cuda_impl(ctx):
    roots = _from_environment(ctx, ["CUDA_HOME"]) + ["/usr/local/cuda"]
    root = _first_holding(ctx, roots, "include/nvrtc.h")
    if not root:
        _missing("nvrtc.h")
    _link_headers(ctx, root, ["cuda.h", "cudaTypedefs.h", "nvrtc.h"])

    # Nothing is linked. The rpath lets dlopen find an NVRTC that the loader does not know of.
    folders = [root + "/lib64", root + "/lib"]
    folder = (_first_holding(ctx, folders, "libnvrtc.so.13") or
              _first_holding(ctx, folders, "libnvrtc.so.12"))
    _write_library(ctx, linkopts = ["-ldl"] + (["-Wl,-rpath," + folder] if folder else []))

_cuda = repository_rule(implementation = _cuda_impl, environ = ["CUDA_HOME"], local = True)

# No platform has this constraint, so wildcards skip whatever depends on an absent LLVM.
_ABSENT = """
constraint_setting(name = "installed")

constraint_value(name = "llvm_19_installed", constraint_setting = ":installed")
"""

_IF_LLVM = '''\
def if_llvm(present, absent = []):
    """Chooses between two values by whether LLVM 19 is installed."""
    return %s
'''

def _llvm_impl(ctx):
    prefixes = _from_environment(ctx, ["KILN_LLVM_PREFIX"]) or ["/usr/lib/llvm-19"]
    prefix = _first_holding(ctx, prefixes, "include/clang/Frontend/CompilerInstance.h")
    ctx.file("defs.bzl", _IF_LLVM % ("present" if prefix else "absent"))
    if not prefix:
        _write_library(ctx, extra = _ABSENT, target_compatible_with = [":llvm_19_installed"])
        return
    _link_headers(ctx, prefix, ["clang", "clang-c", "llvm", "llvm-c"])
    _write_library(ctx, linkopts = [
        prefix + "/lib/libclang-cpp.so.19.1",
        prefix + "/lib/libLLVM-19.so",
        "-Wl,-rpath," + prefix + "/lib",
    ])

_llvm = repository_rule(implementation = _llvm_impl, environ = ["KILN_LLVM_PREFIX"], local = True)

def _python_impl(ctx):
    folder = _first_holding(ctx, _from_environment(ctx, ["KILN_PYTHON_INCLUDE"]), "Python.h")
    if not folder:
        _missing("Python.h")
    ctx.symlink(folder, "include")

    # The stable ABI as of Python 3.10, whichever version these headers are from.
    _write_library(ctx, defines = ["Py_LIMITED_API=0x030A0000"])

_python = repository_rule(
    implementation = _python_impl,
    environ = ["KILN_PYTHON_INCLUDE"],
    local = True,
)

# buildifier: disable=unnamed-macro
def kiln_dependencies():
    """Declares a repository for each library, such as @fmt."""
    _system_library(name = "cli11", headers = ["CLI"])
    _system_library(name = "dlpack", headers = ["dlpack"])

    # Distributions ship no archive of fmt, and its header-only mode costs every file seconds. So
    # one file is compiled that way, and made to keep the functions that the others need.
    _system_library(
        name = "fmt",
        headers = ["fmt"],
        source = "#define FMT_HEADER_ONLY\n#include <fmt/format.h>\n",
        copts = ["-fkeep-inline-functions", "-fno-inline", "-w"],
    )
    _system_library(
        name = "gtest",
        headers = ["gtest", "gmock"],
        libraries = ["gmock_main", "gmock", "gtest"],
        linkopts = ["-pthread"],
    )
    _system_library(name = "json", headers = ["nlohmann"])
    _system_library(
        name = "spdlog",
        headers = ["spdlog"],
        defines = ["SPDLOG_FMT_EXTERNAL"],
        deps = ["@fmt"],
        linkopts = ["-pthread"],
    )
    _system_library(name = "xxhash", headers = ["xxhash.h"], defines = ["XXH_INLINE_ALL"])
    _cuda(name = "cuda")
    _llvm(name = "llvm")
    _python(name = "python")
