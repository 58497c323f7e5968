"""What a declaration.py is written in. docs/adding-an-operator.md has an example."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, replace


def camel(name: str) -> str:
    return name.title().replace("_", "")


@dataclass(frozen=True)
class Kind:
    """A field's type in each language. In the snippets, @ stands for the field."""

    c: str
    cpp: str
    to_c: str = "args.@.get()"
    default: str = "{}"
    option: str = ""  # Its type among the command's options, if it can be one.
    from_option: str = "args.@ = @;"
    room: str = ""  # The type of a temporary that the C field points into.


def _plain(c: str, cpp: str, default: str) -> Kind:
    return Kind(c, cpp, "args.@", default, option=cpp)


def _optional(c: str, cpp: str) -> Kind:
    cpp = f"std::optional<{cpp}>"
    return Kind(f"const {c}*", cpp, "to_c(args.@)", "{}", cpp, "args.@ = pointer_to(@);")


TENSOR = Kind("const DLTensor*", "TensorRef")
FLAG = _plain("bool", "bool", "false")
INT = _plain("int64_t", "std::int64_t", "0")
OPTIONAL_INT = _optional("int64_t", "std::int64_t")
OPTIONAL_FLOAT = _optional("float", "float")
OPTIONAL_DOUBLE = replace(_optional("double", "double"), option="")
OPTIONAL_DTYPE = replace(_optional("DLDataType", "DLDataType"), option="")
TEXT = Kind("const char*", "const char*", "args.@", "nullptr", "std::string", "args.@ = @.c_str();")
SCALAR = Kind(
    "kiln_scalar", "Scalar", option=OPTIONAL_FLOAT.cpp, from_option="args.@.value = pointer_to(@);"
)

# These need an operator whose name starts with jagged_, and a header that includes jagged.h.
JAGGED = Kind("kiln_jagged_tensor", "JaggedRef")
NUMBER = Kind("kiln_number", "Number")
DIMS = Kind("kiln_dims", "Dims", "{args.@.data(), args.@.size()}")
OPERANDS = Kind("kiln_operands", "std::vector<Operand>", "listed(args.@, @)", room="OperandRoom")


@dataclass(frozen=True)
class Enum:
    """kiln_`name`. Its values count from 0, the default, so new ones go last."""

    name: str
    values: Sequence[str]
    help: str = ""
    prefix: str = ""  # Of the C names, if that is not `name`.

    def constant(self, value: str) -> str:
        return f"KILN_{self.prefix or self.name}_{value}".upper()

    @property
    def kind(self) -> Kind:
        c, cpp = f"kiln_{self.name}", camel(self.name)
        return Kind(c, cpp, f"static_cast<{c}>(args.@)", f"{cpp}::k{camel(self.values[0])}", c)


@dataclass(frozen=True)
class OneOf:
    """The arguments of any one of some operators: a variant in C++, and a pointer for each in C."""

    operators: Sequence[Operator]


class Use(enum.Enum):
    INPUT = "kInput"
    OUTPUT = "kOutput"
    SAVED = "kSaved"  # Written by a forward call, and read by the backward one.


INPUT, OUTPUT, SAVED = Use


@dataclass(frozen=True)
class Result:
    """How Python allocates an output."""

    # "rows" has a value for each row, and "reduced" has just one unless the reduction is none.
    # "gradient" has the shape and type of the argument that it `needs`.
    shape: str
    dtype: str = "float32"
    width: int | str = 0  # A further dimension: a number, "top_k", or the array that has it last.
    shard_width: int = 0  # What replaces that if there is a class_start.
    needs: str = ""  # The argument that it cannot be computed without.
    comes_with: tuple[str, ...] = ()  # The arguments and outputs that C takes only with this one.


@dataclass(frozen=True)
class Field:
    name: str
    type: Kind | Enum | OneOf
    help: str = ""  # Its comment in the C header.
    use: Use = INPUT
    result: Result | None = None
    option: str = ""  # Makes it an option of `kiln run`, with this help.
    option_default: int | None = None  # What the command passes for an absent optional number.
    origin: str = ""  # The operator that declared it, if it is shared or copied.
    is_shared: bool = False  # The origin's code checks it, and the origin's options have it.

    @property
    def kind(self) -> Kind:
        assert not isinstance(self.type, OneOf)
        return self.type.kind if isinstance(self.type, Enum) else self.type


class Workspace(enum.Enum):
    """What kiln_NAME_workspace_bytes takes and gives."""

    NONE = enum.auto()
    FIXED = enum.auto()  # One size.
    BY_DIRECTION = enum.auto()  # A size for the forward call, and one for the backward.
    RANGE = enum.auto()  # A minimum and a preferred size, for each call that there is.


@dataclass(frozen=True)
class Header:
    """kiln/`name`.h and .hpp."""

    name: str
    help: str
    includes: Sequence[str] = ()  # Other headers, less the suffix.


@dataclass(frozen=True)
class Macro:
    definition: str
    help: str = ""


@dataclass(frozen=True, kw_only=True)
class Operator:
    """kiln_`name`_args and its functions. The texts are their comments in the C header."""

    name: str
    header: Header
    help: str = ""
    macros: Sequence[Macro] = ()
    fields: Sequence[Field | str]  # A string starts a paragraph. New fields go last, for the ABI.
    forward: str = ""
    backward: str | None = None  # None if there is no such function.
    workspace: Workspace = Workspace.NONE
    workspace_help: str = ""
    workspace_needs_runtime: bool = True
    is_method: bool = False  # In C++ it is a member of Runtime, written in runtime.hpp.
    is_recorded_whole: bool = False  # A manifest describes its arguments, and not a problem.
    is_bare: bool = False  # In C++ it takes its one field, and not a struct.

    @property
    def struct(self) -> str:
        return f"kiln_{self.name}_args"

    @property
    def members(self) -> list[Field]:
        return [field for field in self.fields if isinstance(field, Field)]

    @property
    def functions(self) -> list[str]:
        return [self.name] if self.backward is None else [self.name, f"{self.name}_backward"]

    def field(
        self, name: str, help: str = "", use: Use | None = None, result: Result | None = None
    ) -> Field:
        """One of its fields for another operator to share, with what differs there."""
        own = {field.name: field for field in self.members}[name]
        return replace(
            own,
            help=help,
            use=use or own.use,
            result=result or own.result,
            origin=self.name,
            is_shared=True,
        )

    def share(self, *names: str) -> list[Field]:
        return [self.field(name) for name in names]

    def copy(
        self, name: str, help: str = "", use: Use | None = None, result: Result | None = None
    ) -> Field:
        """The same, for an operator that checks the field itself."""
        return replace(self.field(name, help, use, result), is_shared=False)

    @property
    def sizes_by_direction(self) -> bool:
        """Whether the query for its workspace takes `backward`."""
        return self.backward is not None and self.workspace is not Workspace.FIXED


@dataclass(frozen=True)
class Declaration:
    """What each declaration.py calls DECLARATION."""

    operators: Sequence[Operator]
