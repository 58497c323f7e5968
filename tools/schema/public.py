"""The public headers, for C and C++."""

from collections.abc import Iterator, Sequence

from tools.schema.language import Enum, Field, Header, OneOf, Operator, Workspace, camel

ENQUEUE = "const kiln_call* call"


def query_parameters(op: Operator) -> str:
    is_range = op.workspace is Workspace.RANGE
    sizes = "size_t* minimum, size_t* preferred" if is_range else "size_t* bytes"
    return f"bool backward, {sizes}" if op.sizes_by_direction else sizes


def signature(op: Operator, function: str, rest: str) -> str:
    return f"kiln_status kiln_{function}(kiln_runtime* runtime, const {op.struct}* args, {rest})"


def c_members(field: Field) -> list[tuple[str, str]]:
    """The type and name of each member that stands for it in C."""
    if isinstance(field.type, OneOf):
        return [(f"const {op.struct}*", op.name) for op in field.type.operators]
    return [(field.kind.c, field.name)]


def enums(op: Operator) -> list[Enum]:
    return [f.type for f in op.members if isinstance(f.type, Enum) and not f.origin]


def _comment(text: str) -> str:
    # It is one line, which clang-format breaks.
    return f"/* {' '.join(text.split())} */\n" if text else ""


def _guarded(file: str, body: str) -> str:
    guard = f"KILN_{file.upper().replace('.', '_')}_".replace("KILN_KILN", "KILN")
    end = f"/* {guard} */" if file.endswith(".h") else f"// {guard}"
    return f"#ifndef {guard}\n#define {guard}\n\n{body}\n#endif {end}\n"


def _includes(names: Sequence[str], suffix: str) -> str:
    return "".join(f'#include "kiln/{name}.{suffix}"\n' for name in sorted(set(names)))


def _c_operator(op: Operator) -> Iterator[str]:
    for enum in enums(op):
        values = ",\n".join(f"{enum.constant(v)} = {i}" for i, v in enumerate(enum.values))
        c = enum.kind.c
        yield f"{_comment(enum.help)}typedef enum {c} {{\n{values}\n}} {c};\n\n"
    for macro in op.macros:
        yield f"{_comment(macro.help)}#define {macro.definition}\n\n"
    yield f"{_comment(op.help)}typedef struct {op.struct} {{\nsize_t struct_size;\n"
    for field in op.fields:
        if isinstance(field, str):
            yield "\n" + _comment(field)
            continue
        comment = _comment(field.help)
        for c, name in c_members(field):
            line = f"  {c} {name}; "
            yield line + (comment or "\n") if len(line + comment) <= 101 else f"{comment}{line}\n"
            comment = ""
    yield f"}} {op.struct};\n\n"
    for function, text in zip(op.functions, (op.forward, op.backward), strict=False):
        yield f"{_comment(text or '')}KILN_API {signature(op, function, ENQUEUE)};\n\n"
    if op.workspace is not Workspace.NONE:
        query = signature(op, f"{op.name}_workspace_bytes", query_parameters(op))
        usual = "What the call with these arguments needs"
        if op.sizes_by_direction:
            usual += ", or with `backward` what its backward call does"
        text = f"{op.workspace_help or usual + '.'} No tensor's data is read."
        yield f"{_comment(text)}KILN_API {query};\n\n"


def c_header(header: Header, operators: Sequence[Operator]) -> str:
    body = _includes([*header.includes, "runtime"], "h")
    body += '\n#ifdef __cplusplus\nextern "C" {\n#endif\n\n'
    for op in operators:
        body += _comment(f"---- kiln_{op.name} ----") + "\n" if len(operators) > 1 else ""
        body += "".join(_c_operator(op))
    body += "#ifdef __cplusplus\n}\n#endif\n"
    return _comment(header.help) + _guarded(f"{header.name}.h", body)


def _cpp_name(name: str) -> str:
    return name.removeprefix("jagged_")


def _cpp_struct(op: Operator) -> str:
    return camel(_cpp_name(op.name)) + "Args"


def _cpp_types(op: Operator) -> Iterator[str]:
    for enum in enums(op):
        values = ", ".join(f"k{camel(value)} = {enum.constant(value)}" for value in enum.values)
        yield f"enum class {enum.kind.cpp} {{ {values} }};\n\n"
    yield f"struct {_cpp_struct(op)} {{\n"
    for field in op.fields:
        if isinstance(field, str):
            yield "\n"
        elif isinstance(field.type, OneOf):
            structs = ", ".join(map(_cpp_struct, field.type.operators))
            yield f"std::variant<{structs}> {field.name} = {{}};\n"
        else:
            yield f"{field.kind.cpp} {field.name} = {field.kind.default};\n"
    yield "};\n\n"


def _cpp_conversion(op: Operator) -> str:
    parameters = [f"const {_cpp_struct(op)}& args"]
    values = [f".struct_size = sizeof({op.struct})"]
    for field in op.members:
        if isinstance(field.type, OneOf):
            for i, inner in enumerate(field.type.operators):
                parameters.append(f"{inner.struct}&& {inner.name} = {{}}")
                values.append(f".{inner.name} = held<{i}>(args.{field.name}, {inner.name})")
            continue
        if field.kind.room:
            parameters.append(f"{field.kind.room}&& {field.name} = {{}}")
        values.append(f".{field.name} = {field.kind.to_c.replace('@', field.name)}")
    note = "// The result points into temporaries, so it lasts until the end of the expression.\n"
    return (note if len(parameters) > 1 else "") + (
        f"inline {op.struct} to_c({', '.join(parameters)}) {{\n"
        f"return {{{', '.join(values)}}};\n}}\n\n"
    )


def _cpp_functions(op: Operator) -> Iterator[str]:
    parameter, args = f"const {_cpp_struct(op)}& args", "detail::to_c(args)"
    if op.is_bare:
        (only,) = op.members
        parameter = f"{only.kind.cpp} {only.name}"
        args = f"detail::to_c({_cpp_struct(op)}{{{only.name}}})"
    for function in op.functions:
        yield (
            f"inline void {_cpp_name(function)}(Runtime& runtime, {parameter}, "
            f"const Call& call = {{}}) {{\n"
            f"detail::enqueue(kiln_{function}, runtime, {args}, call);\n}}\n\n"
        )
    if op.workspace is Workspace.NONE:
        return
    result, sizes = "std::size_t", "&bytes"
    if op.workspace is Workspace.RANGE:
        result, sizes = "WorkspaceBytes", "&bytes.minimum, &bytes.preferred"
    if op.sizes_by_direction:
        parameter, sizes = f"{parameter}, bool backward = false", f"backward, {sizes}"
    yield (
        f"inline {result} workspace_bytes(Runtime& runtime, {parameter}) {{\n"
        f"{result} bytes = {{}};\n"
        f"detail::invoke(kiln_{op.name}_workspace_bytes, runtime, {args}, {sizes});\n"
        "return bytes;\n}\n\n"
    )


def cpp_header(header: Header, operators: Sequence[Operator]) -> str:
    namespace = "kiln::jagged" if operators[0].name.startswith("jagged_") else "kiln"
    functions = "".join("".join(_cpp_functions(op)) for op in operators if not op.is_method)
    code = (
        f"namespace {namespace} {{\n\n"
        + "".join("".join(_cpp_types(op)) for op in operators)
        + f"namespace detail {{\n\n{''.join(map(_cpp_conversion, operators))}"
        + f"}}  // namespace detail\n\n{functions}}}  // namespace {namespace}\n"
    )
    standard = {"size_t": "cstddef", "int64_t": "cstdint"}
    standard |= {name: name for name in ("optional", "variant", "vector")}
    includes = "".join(f"#include <{h}>\n" for name, h in standard.items() if f"::{name}" in code)
    includes += "\n" + _includes([header.name], "h")
    includes += _includes([*header.includes, "runtime" if functions else "arguments"], "hpp")
    about = f"// The C++ form of {header.name}.h, which describes the arguments.\n"
    return about + _guarded(f"{header.name}.hpp", f"{includes}\n{code}")


def umbrellas(headers: Sequence[Header]) -> Iterator[tuple[str, str]]:
    names = ["custom", "runtime", "tuning", *(header.name for header in headers)]
    about = """/* Kiln's C API. docs/api.md explains the conventions.
 *
 * Zero a struct, set its struct_size to its sizeof, and fill in what you need: zero or NULL is
 * every field's default. Nothing that a struct points to on the host is kept after the call. */
"""
    yield "kiln.h", about + _guarded("kiln.h", _includes(names, "h"))
    about = """\
// Kiln's C++ API: the C API of kiln.h with ownership, optionals and exceptions. It is all in
// headers, so a program and the library need not share a compiler or a standard library.
"""
    yield "kiln.hpp", about + _guarded("kiln.hpp", '#include "kiln.h"\n' + _includes(names, "hpp"))
