"""Writes all that follows from the declarations under a folder. `tools/dev generate` formats it."""

import importlib
import runpy
import sys
from collections.abc import Iterator
from pathlib import Path

from tools.schema import internal, public
from tools.schema.language import Declaration


def comment(path: str, text: str) -> str:
    if path.startswith("runtime/include/") and path.endswith(".h"):
        return f"/* {text} */"
    return f"// {text}" if path.endswith((".h", ".hpp", ".cc")) else f"# {text}"


def files(folders: dict[str, Declaration]) -> Iterator[tuple[str, str, str]]:
    """Each file's path, the folder of its declaration, and its text."""
    operators = [op for declaration in folders.values() for op in declaration.operators]
    headers = {op.header.name: op.header for op in operators}
    for name, header in headers.items():
        own = [op for op in operators if op.header.name == name]
        sources = [f for f, d in folders.items() if any(op in own for op in d.operators)]
        source = sources[0] if len(sources) == 1 else "NAME"
        yield f"runtime/include/kiln/{name}.h", source, public.c_header(header, own)
        yield f"runtime/include/kiln/{name}.hpp", source, public.cpp_header(header, own)
    for name, text in public.umbrellas(list(headers.values())):
        yield f"runtime/include/{name}", "NAME", text
    for name, declaration in folders.items():
        yield f"runtime/ops/{name}/entry.h", name, internal.entry_header(name, declaration)
        if options := internal.options_header(declaration):
            yield f"runtime/ops/{name}/options.h", name, options
    yield "runtime/api/operators.cc", "NAME", internal.exported_functions(folders, operators)
    yield "runtime/ops/operators.cc", "NAME", internal.registry(folders)
    yield "runtime/python/native/operators.cc", "NAME", internal.binding(operators)
    yield "runtime/python/kiln/_results.py", "NAME", internal.python_results(operators)


def main(out: Path) -> None:
    folders = {
        name: importlib.import_module(f"codegen.ops.{name}.declaration").DECLARATION
        for name in runpy.run_path("codegen/ops/operators.bzl")["OPERATORS"]
    }
    generated = list(files(folders))
    attributes = "".join(f"/{path} linguist-generated\n" for path, _, _ in sorted(generated))
    for path, source, text in [*generated, (".gitattributes", "NAME", attributes)]:
        file = out / path
        note = f"Generated from codegen/ops/{source}/declaration.py by `tools/dev generate`."
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{comment(path, note)}\n{text}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
