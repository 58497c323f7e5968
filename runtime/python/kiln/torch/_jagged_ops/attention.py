"""Attention within each segment, on [rows, heads, size] or [rows, size]. See docs/attention.md."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypedDict

import torch
from torch import Tensor

from kiln._errors import ArgumentError
from kiln.torch._jagged_ops.autocast import narrowed
from kiln.torch._jagged_ops.operands import key_of, operands_in, with_operands
from kiln.torch._jagged_ops.parts import Parts, in_rows
from kiln.torch._operator import Context, Operator, enqueue
from kiln.torch._schema import ROWS, TENSOR, Arguments, Tensors, check_tensor


class Options(TypedDict, total=False):
    """The keywords of attention. docs/attention.md explains them."""

    captures: Mapping[str, Tensor | float] | None  # What the two expressions name.
    scale: float | None
    is_causal: bool
    window: tuple[int | None, int | None]
    align_bottom_right: bool
    activation: Literal["softmax", "silu"]
    output_scale: float | None
    dropout_p: float
    sinks: Tensor | None
    deterministic: bool
    workspace_bytes: int | None


# The parameters that the C function takes as they are.
_OPTIONS = {
    "scale": "float",
    "is_causal": "bool",
    "align_bottom_right": "bool",
    "window_left": "SymInt",
    "window_right": "SymInt",
    "activation": "str",
    "output_scale": "float",
    "dropout_p": "float",
    "random_state": TENSOR,
    "score_mod": "str",
    "mask_mod": "str",
    "sinks": ROWS,
    "nondeterministic": "bool",
    "workspace_bytes": "SymInt",
}
_OPERANDS = ("query", "key", "value")
_DIFFERENTIABLE = (*_OPERANDS, "sinks")


def _call(arguments: Arguments, of_queries: Sequence[str], of_keys: Sequence[str]) -> Arguments:
    """The C function's arguments. The tensors named get the queries' structure, or the keys'."""
    get = arguments.get
    queries = get("offsets"), get("lengths"), 1
    keys = queries if get("kv_offsets") is None else (get("kv_offsets"), get("kv_lengths"), 1)
    call: Arguments = {"query": (in_rows(arguments["query"]), *queries)}
    if get("page_table") is None:
        call["key"] = in_rows(arguments["key"]), *keys
        call["value"] = in_rows(arguments["value"]), *keys
    else:
        call |= {name: arguments[name] for name in ("key", "value", "page_table", "kv_lengths")}
    for names, structure in ((of_queries, queries), (of_keys, keys)):
        for name in names:
            if get(name) is not None:
                call[name] = (arguments[name], *structure)
    for name in _OPTIONS:
        call[name] = get(name)
    if call["score_mod"] is not None or call["mask_mod"] is not None:
        tensors, numbers = operands_in(arguments)
        call["captures"] = tensors | numbers
    return call


class _Forward(Operator):
    differentiable = _DIFFERENTIABLE
    saved_outputs = ("out", "statistics")
    constant_outputs = ("statistics",)

    def allocate(self, name: str, arguments: Arguments) -> Tensor:
        query: Tensor = arguments["query"]
        if name == "out":
            return query.new_empty((*query.shape[:-1], arguments["value"].shape[-1]))
        width = (2,) if name == "statistics" else ()
        return query.new_empty((*query.shape[:-1], *width), dtype=torch.float32)

    def launch(self, arguments: Arguments) -> None:
        enqueue(self.name, _call(arguments, ("out", "lse", "statistics"), ()))

    def saves(self, name: str, arguments: Arguments) -> bool:
        return name != "out" or arguments["activation"] == "softmax"

    def backward(
        self, context: Context, saved: Arguments, upstream: Tensors, wanted: list[str]
    ) -> Tensors:
        if saved.get("page_table") is not None:
            raise NotImplementedError("attention with a page_table has no gradient")
        out = saved["out"] if self.saves("out", saved) else saved.pop("out")
        saved["grad_lse"] = upstream.get("lse")
        saved["grad_output"] = upstream.get("out")
        if saved["grad_output"] is None:
            saved["grad_output"] = torch.zeros_like(out)
        # A capture's name may be anything, so its gradient goes by its number.
        captures = [key_of(name) for name in operands_in(saved)[0]]
        names = {n: f"grad_{n if n in _DIFFERENTIABLE else captures.index(n)}" for n in wanted}
        gradients = _backward(saved, list(names.values()))
        return {name: gradients[names[name]] for name in wanted}


class _Backward(Operator):
    def allocate(self, name: str, arguments: Arguments) -> Tensor:
        name = name.removeprefix("grad_")
        if name in _DIFFERENTIABLE:
            like: Tensor = arguments[name]
            return like.new_empty(like.shape)
        # Autograd rounds a capture's to its type.
        like = list(operands_in(arguments)[0].values())[int(name)].values
        return like.new_empty(like.shape, dtype=torch.float32)

    def launch(self, arguments: Arguments) -> None:
        arguments["grad_output"] = in_rows(arguments["grad_output"])
        of_queries = ("out", "statistics", "grad_output", "grad_lse", "grad_query")
        call = _call(arguments, of_queries, ("grad_key", "grad_value"))
        call["grad_sinks"] = arguments.get("grad_sinks")
        captures = enumerate(call.get("captures", ()))
        call["grad_captures"] = {name: arguments.get(f"grad_{n}") for n, name in captures}
        enqueue(self.name, call)


_PARAMETERS = dict.fromkeys(_OPERANDS, TENSOR)
_PARAMETERS |= dict.fromkeys(("offsets", "lengths", "kv_offsets", "kv_lengths"), ROWS) | _OPTIONS
_PARAMETERS["page_table"] = ROWS
_forward = _Forward("jagged_attention", _PARAMETERS, has_operands=True)
_backward = _Backward(
    "jagged_attention_backward",
    _PARAMETERS | {"out": ROWS, "statistics": ROWS, "grad_output": TENSOR, "grad_lse": TENSOR},
    has_operands=True,
)


class Pages(NamedTuple):
    """Keys in a paged cache."""

    values: Tensor
    table: Tensor
    lengths: Tensor


def attention(
    query: Parts,
    key: Parts | Pages,
    value: Tensor,
    score_mod: str | None,
    mask_mod: str | None,
    return_lse: bool,
    *,
    captures: Mapping[str, Any] | None = None,
    scale: float | None = None,
    is_causal: bool = False,
    window: tuple[int | None, int | None] = (None, None),
    align_bottom_right: bool = False,
    activation: str = "softmax",
    output_scale: float | None = None,
    dropout_p: float = 0.0,
    sinks: Tensor | None = None,
    deterministic: bool = True,
    workspace_bytes: int | None = None,
) -> Tensors:
    """The values of "out", and perhaps of "lse". Rows come first, and `value` is like `key`."""
    if not isinstance(window, tuple | list) or len(window) != 2:
        raise ArgumentError(f"window is {window!r}, but must be a pair: (before, after)")
    arguments = {
        "query": narrowed(query.values),
        "key": narrowed(key.values),
        "value": narrowed(value),
        "offsets": query.offsets,
        "lengths": query.lengths,
        "scale": scale,
        "is_causal": bool(is_causal),
        "align_bottom_right": bool(align_bottom_right),
        "window_left": window[0],
        "window_right": window[1],
        "activation": activation,
        "output_scale": output_scale,
        "score_mod": score_mod,
        "mask_mod": mask_mod,
        "workspace_bytes": workspace_bytes,
    }
    if sinks is not None:
        check_tensor("sinks", sinks)
        arguments["sinks"] = sinks.float()
    if not (deterministic or torch.are_deterministic_algorithms_enabled()):
        arguments["nondeterministic"] = True
    if isinstance(key, Pages):
        arguments |= {"page_table": key.table, "kv_lengths": key.lengths}
    elif not key.shares(query.offsets, query.lengths):
        arguments |= {"kv_offsets": key.offsets, "kv_lengths": key.lengths}
    if dropout_p:
        random_state = torch.randint(2**62, (2,), device=value.device)
        arguments |= {"dropout_p": dropout_p, "random_state": random_state}
    if captures and (score_mod is not None or mask_mod is not None):
        with_operands(arguments, captures)
    statistics = ["statistics"] if activation == "softmax" else []
    return _forward(arguments, ["out", "lse"] if return_lse else ["out"], statistics)
