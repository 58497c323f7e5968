"""The library's side: entry points, exported functions, the command's options and the binding."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping, Sequence

from tools.schema.language import (
    INPUT,
    OUTPUT,
    SAVED,
    Declaration,
    Enum,
    OneOf,
    Operator,
    Result,
    Workspace,
    camel,
)
from tools.schema.public import ENQUEUE, c_members, enums, query_parameters, signature


def _includes(*paths: str) -> str:
    return "".join(f'#include "{path}"\n' for path in sorted(set(paths)))


def _entries(folders: Mapping[str, Declaration]) -> list[str]:
    return [f"runtime/ops/{folder}/entry.h" for folder in folders]


def _headers(operators: Sequence[Operator]) -> list[str]:
    return [f"kiln/{op.header.name}.h" for op in operators]


def _within(namespace: str, body: str) -> str:
    return f"\nnamespace {namespace} {{\n\n{body}\n}}  // namespace {namespace}\n"


def _quoted(enum: Enum) -> str:
    return ", ".join(f'"{value}"' for value in enum.values)


def _shared_parts(op: Operator) -> Iterator[str]:
    for origin in sorted({field.origin for field in op.members if field.is_shared}):
        yield f"// The fields that it shares with {origin}.\n"
        yield f"inline kiln_{origin}_args {origin}_part(const {op.struct}& args) {{\n"
        yield f"kiln_{origin}_args part{{}};\n"
        for field in op.members:
            if field.origin != origin:
                continue
            line = "part.@ = args.@;\n"
            if isinstance(field.type, Enum):
                line = "std::memcpy(&part.@, &args.@, sizeof part.@);  // It may hold any int.\n"
            yield line.replace("@", field.name)
        yield "return part;\n}\n\n"


def _field_visitor(op: Operator) -> Iterator[str]:
    is_written = {INPUT: "false", OUTPUT: "true", SAVED: "!backward"}
    fields = [field for field in op.members if not isinstance(field.type, Enum)]
    backward = "backward" if any(field.use is SAVED for field in fields) else "/*backward*/"
    yield "template <class Visit>\n"
    yield f"void visit_fields({op.struct}& args, bool {backward}, Visit&& visit) {{\n"
    for field in fields:
        yield f'visit("{field.name}", args.{field.name}, /*is_written=*/{is_written[field.use]});\n'
    yield "}\n\n"


def entry_header(folder: str, declaration: Declaration) -> str:
    body = ""
    for op in declaration.operators:
        args = f"const {op.struct}& args"
        body += f"void {op.name}(Runtime& runtime, {args}, const kiln_call& call, bool backward);\n"
        if op.workspace is not Workspace.NONE:
            body += "" if op.workspace_needs_runtime else "\n// `runtime` may be null.\n"
            body += f"WorkspaceBytes {op.name}_workspace_bytes(const Runtime* runtime, {args}, "
            body += "bool backward);\n"
        body += "\n" + "".join(_shared_parts(op))
        if op.is_recorded_whole:
            body += "".join(_field_visitor(op))
    body += "class Operator;\n\n// What the command, the tuner and manifests know it as.\n"
    body += f"std::vector<const Operator*> {folder}_operators();\n"
    standard = {"memcpy": "cstring", "vector": "vector"}
    return (
        "// The functions that this folder defines for the rest of the library.\n#pragma once\n\n"
        + "".join(f"#include <{header}>\n" for name, header in standard.items() if name in body)
        + "\n"
        + _includes(*_headers(declaration.operators), "runtime/core/call.h")
        + _within("kiln::runtime", body)
    )


def options_header(declaration: Declaration) -> str | None:
    names = body = ""
    for op in declaration.operators:
        members = visits = copies = ""
        for field in op.members:
            if not field.option or field.is_shared:
                continue
            kind, default, copy = field.kind.option, "{}", field.kind.from_option
            if not kind:
                raise ValueError(f"{op.name}: the command cannot parse the type of {field.name}")
            if field.option_default is not None:
                kind = kind.removeprefix("std::optional<").removesuffix(">")
                default, copy = str(field.option_default), "args.@ = &@;"
            if isinstance(field.type, Enum):
                default = field.type.constant(field.type.values[0])
            if isinstance(field.type, Enum) and not field.origin:
                names += f"\nconstexpr auto names_of({kind} /*tag*/) {{\n"
                names += f"return std::to_array<std::string_view>({{{_quoted(field.type)}}});\n}}\n"
            members += f"{kind} {field.name} = {default};\n"
            text = field.option.replace('"', '\\"')
            visits += f'visit("{field.name}", self.{field.name}, "{text}");\n'
            copies += copy.replace("@", field.name) + "\n"
        if members:
            body += (
                f"struct {camel(op.name)}Options {{\n{members}\n"
                "template <class Self, class Visit>\n"
                f"static void fields(Self& self, Visit&& visit) {{\n{visits}}}\n\n"
                "// Afterwards `args` points into these options.\n"
                f"template <class Args>\nvoid copy_to(Args& args) const {{\n{copies}}}\n}};\n\n"
            )
    if not body:
        return None
    includes = _includes(*_headers(declaration.operators), "runtime/registry/operator.h")
    about = "// The arguments that are options of `kiln run`.\n#pragma once\n\n"
    return about + includes + names + _within("kiln::runtime", body)


def _reading(op: Operator) -> Iterator[str]:
    yield 'auto given = read_struct("args", &required("args", args));\n'
    for field in op.members:
        if isinstance(field.type, OneOf):
            names = [inner.name for inner in field.type.operators]
            count = " + ".join(f"(given.{name} != nullptr)" for name in names)
            rule = f"exactly one of {' and '.join(names)} must be given"
            yield f'if ({count} != 1) reject("{rule}");\n'
            for name in names:
                yield f'const auto own_{name} = read_struct("{name}", given.{name});\n'
                yield f"if (given.{name} != nullptr) given.{name} = &own_{name};\n"


def _exported(op: Operator) -> Iterator[str]:
    def function(declared: str, name: str, work: str) -> str:
        body = "".join(_reading(op)) + work
        return f'\n{declared} {{\nreturn serve("{name}", [&] {{\n{body}}});\n}}\n'

    runtime = 'required("runtime", runtime)'
    for name, backward in zip(op.functions, ("false", "true"), strict=False):
        work = f'{op.name}({runtime}, given, read_struct("call", call), /*backward=*/{backward});\n'
        yield function(signature(op, name, ENQUEUE), name, work)
    if op.workspace is Workspace.NONE:
        return
    query = f"{op.name}_workspace_bytes"
    runtime = f"&{runtime}" if op.workspace_needs_runtime else "runtime"
    backward = "backward" if op.sizes_by_direction else "/*backward=*/false"
    work = f"const WorkspaceBytes needed = {query}({runtime}, given, {backward});\n"
    if op.workspace is Workspace.RANGE:
        for size in ("minimum", "preferred"):
            work += f"if ({size} != nullptr) *{size} = needed.{size};\n"
    else:
        work += 'required("bytes", bytes) = needed.preferred;\n'
    yield function(signature(op, query, query_parameters(op)), op.name, work)


def exported_functions(folders: Mapping[str, Declaration], operators: Sequence[Operator]) -> str:
    return (
        _includes("runtime/api/boundary.h", *_entries(folders))
        + "\nusing namespace kiln::runtime;\n"
        + "".join("".join(_exported(op)) for op in operators)
    )


def registry(folders: Mapping[str, Declaration]) -> str:
    calls = ", ".join(f"{name}_operators()" for name in folders)
    return _includes("runtime/ops/registry.h", *_entries(folders)) + _within(
        "kiln::runtime",
        "std::span<const Operator* const> all_operators() {\n"
        "static const std::vector operators = [] {\nstd::vector<const Operator*> all;\n"
        f"for (const auto& some : {{{calls}}}) all.insert(all.end(), some.begin(), some.end());\n"
        "return all;\n}();\nreturn operators;\n}\n",
    )


def binding(operators: Sequence[Operator]) -> str:
    readers, tables = [], ""
    read = "static void read(Reader& reader, PyObject* value, {}& field) {{\n{}}}\n\n"
    for op in operators:
        for enum in enums(op):
            body = f"constexpr std::array kNames = {{{_quoted(enum)}}};\n"
            body += f"field = static_cast<{enum.kind.c}>(read_choice(reader, value, kNames));\n"
            readers.append(read.format(enum.kind.c, body))
        tables += f"{{\nusing Args = {op.struct};\nconst Fields fields = {{\n"
        for field in op.members:
            for inner in field.type.operators if isinstance(field.type, OneOf) else ():
                body = f'field = read_struct<{inner.struct}>(reader, "{inner.name}", '
                body += f'function_named("{inner.name}").fields, value);\n'
                readers.append(read.format(inner.struct, body))
            for _, name in c_members(field):
                tables += f"KILN_FIELD(Args, {name}, {field.use.value}),\n"
        query = "" if op.workspace is Workspace.NONE else f", kiln_{op.name}_workspace_bytes"
        tables += "};\n"
        for name in op.functions:
            tables += f'functions.emplace_back("{name}", fields, kiln_{name}{query});\n'
        tables += "}\n"
    includes = _includes("kiln.h", "runtime/python/native/function.h")
    return f"#include <array>\n\n{includes}" + _within(
        "kiln::python",
        "// An unnamed namespace would hide the other overloads.\n\n"
        + "".join(dict.fromkeys(readers))
        + "std::vector<Function> declared_functions() {\nstd::vector<Function> functions;\n"
        + f"{tables}return functions;\n}}\n",
    )


def python_results(operators: Sequence[Operator]) -> str:
    text = f"from dataclasses import dataclass\n\n\n{inspect.getsource(Result)}\n\nRESULTS = {{\n"
    for op in operators:
        lines = ""
        for field in op.members:
            if field.result is not None:
                values = [(f, getattr(field.result, f.name)) for f in dataclasses.fields(Result)]
                given = ", ".join(f"{f.name}={v!r}" for f, v in values if v != f.default)
                lines += f"{field.name!r}: Result({given}),\n"
        text += f"{op.name!r}: {{\n{lines}}},\n" if lines else ""
    return text + "}\n"
