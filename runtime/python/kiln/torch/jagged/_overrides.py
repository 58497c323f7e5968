"""Which of PyTorch's functions on jagged tensors Kiln serves: those where it is faster, or where
PyTorch has no kernel or gradient.

Each handler has the function's signature, and returns None to leave the call to PyTorch.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from kiln._command import HAS_HOST_TARGET
from kiln.torch._jagged_ops.parts import listed
from kiln.torch.jagged import _arithmetic, _attention, _layers, _movement, _views
from kiln.torch.jagged._nested import is_jagged

Handler = Callable[..., Any]

_FLOATS = (torch.float16, torch.bfloat16, torch.float32)
_TYPES = (*_FLOATS, torch.int32, torch.int64, torch.bool)
_DEVICES = ("cuda", "cpu") if HAS_HOST_TARGET else ("cuda",)
_WIDEST_HEAD = 256


def serve(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The function's result, or None if it is left to PyTorch."""
    handler = _HANDLERS.get(function)
    if handler is None:
        return None
    given = [*args, *kwargs.values()]
    given += [each for x in given if isinstance(x, list | tuple) for each in x]
    if not any(is_jagged(each) for each in given) or not all(map(_is_supported, given)):
        return None
    # PyTorch also takes NumPy's names.
    kwargs = {{"axis": "dim", "keepdims": "keepdim"}.get(k, k): v for k, v in kwargs.items()}
    return None if kwargs.pop("out", None) is not None else handler(*args, **kwargs)


def _is_supported(value: Any) -> bool:
    if is_jagged(value) and not torch.compiler.is_dynamo_compiling():
        value = value._values  # Its attributes are quicker to read.
    if isinstance(value, Tensor):
        return value.dtype in _TYPES and value.device.type in _DEVICES
    return value in _TYPES if isinstance(value, torch.dtype) else not isinstance(value, complex)


def _has_holes(input: Any) -> bool:
    """PyTorch refuses most functions then, and counts the holes in some."""
    return input.lengths() is not None


def _axis(input: Any, dim: int) -> int:
    return dim + input.dim() if dim < 0 else dim


def _softmax(ours: Handler) -> Handler:
    def handler(input: Any, dim: Any = None, dtype: Any = None, _stacklevel: int = 3) -> Any:
        return None if dim is None or _axis(input, dim) == 0 else ours(input, dim, dtype)

    return handler


def _reduction(ours: Handler) -> Handler:
    def handler(input: Any, dim: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(dim, Tensor) or "other" in kwargs:  # The maximum of two tensors.
            return None
        axes = [] if isinstance(dim, bool) else [_axis(input, each) for each in listed(dim)]
        is_by_segment = input._ragged_idx in axes and 0 not in axes
        is_served = is_by_segment or _has_holes(input) or ours is _arithmetic.var
        return ours(input, dim, *args, **kwargs) if is_served else None

    return handler


def _norm(ours: Handler) -> Handler:
    def handler(input: Any, normalized_shape: Any, *args: Any, **kwargs: Any) -> Any:
        is_by_segment = len(normalized_shape) >= input.dim() - input._ragged_idx
        is_served = is_by_segment or _has_holes(input)
        return ours(input, normalized_shape, *args, **kwargs) if is_served else None

    return handler


def _broadcast(expression: str) -> Handler:
    """PyTorch pads a dense operand that varies with the segment or the position."""

    def handler(
        input: Any, other: Any, *rest: Any, alpha: float = 1, rounding_mode: Any = None
    ) -> Any:
        if not (isinstance(input, Tensor) and isinstance(other, Tensor)) or rest or rounding_mode:
            return None
        jagged: Any = input if is_jagged(input) else other
        dense = other if is_jagged(input) else input
        dtype = torch.promote_types(jagged.dtype, dense.dtype)
        if is_jagged(dense) or dense.dim() != jagged.dim() or dtype not in _FLOATS:
            return None
        if dense.shape[0] == 1 and dense.shape[jagged._ragged_idx] == 1:
            return None
        if alpha != 1:
            return _arithmetic.pointwise(f"{expression} * alpha", x=input, y=other, alpha=alpha)
        return _arithmetic.pointwise(expression, x=input, y=other)

    return handler


def _matmul(input: Any, other: Any = None, mat2: Any = None) -> Any:
    other = mat2 if other is None else other
    jagged = input if is_jagged(input) else other
    # With one matrix for all rows, or matrices within each row, it is dense on the values.
    is_dense = min(input.dim(), other.dim()) <= 2 or (
        is_jagged(input) and is_jagged(other) and input._ragged_idx < input.dim() - 2
    )
    is_served = (not is_dense or _has_holes(jagged)) and jagged.dtype in _FLOATS
    return _layers.matmul(input, other) if is_served else None


def _linear(input: Any, weight: Any, bias: Any = None) -> Any:
    return _layers.linear(input, weight, bias) if is_jagged(input) and _has_holes(input) else None


def _attend(
    query: Any, key: Any, value: Any, attn_mask: Any = None, *args: Any, **kwargs: Any
) -> Any:
    operands = (query, key, value)
    if attn_mask is not None or not all(map(is_jagged, operands)):
        return None
    if not all(
        x.dim() in (3, 4) and x._ragged_idx == x.dim() - 2 and x.shape[-1] <= _WIDEST_HEAD
        for x in operands
    ):
        return None
    return _attention.scaled_dot_product_attention(query, key, value, None, *args, **kwargs)


def _cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    size_average: Any = None,
    ignore_index: int = -100,
    reduce: Any = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    if not (is_jagged(input) and is_jagged(target)) or (size_average, reduce) != (None, None):
        return None
    if target.is_floating_point():
        return None
    options = {"weight": weight, "ignore_index": ignore_index, "label_smoothing": label_smoothing}
    return _layers.cross_entropy(input, target, dim=1, reduction=reduction, **options)


def _cat(tensors: Any, dim: int = 0) -> Any:
    first = [each for each in tensors if is_jagged(each)][0]
    return _movement.cat(tensors, dim) if _axis(first, dim) in (0, first._ragged_idx) else None


def _select(input: Any, dim: int, index: int) -> Any:
    return _views.select(input, dim, index) if _axis(input, dim) == input._ragged_idx else None


def _to_padded(input: Any, padding: float, output_size: Any = None) -> Any:
    length = input._maybe_max_seqlen if output_size is None else output_size[input._ragged_idx]
    # With neither, PyTorch's width is the number of rows, which a program may rely on.
    is_served = length is not None or _has_holes(input)
    padding = padding if input.is_floating_point() else int(padding)
    return _movement.to_padded(input, padding, length) if is_served else None


def _masked_select(input: Any, mask: Any) -> Any:
    is_served = is_jagged(input) and is_jagged(mask) and input.dim() == 2
    return _movement.masked_select(input, mask) if is_served else None


def _functional_softmax(handler: Handler) -> Handler:
    """torch.nn.functional's has its parameters in another order."""
    return lambda input, dim=None, _stacklevel=3, dtype=None: handler(input, dim, dtype)


def _table() -> dict[Any, Handler]:
    reductions = "sum mean var prod amin amax min max argmin argmax any all".split()  # noqa: SIM905
    by_name = {name: _reduction(getattr(_arithmetic, name)) for name in reductions}
    by_name |= {name: _softmax(getattr(_arithmetic, name)) for name in ("softmax", "log_softmax")}
    symbols = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
    by_name |= {name: _broadcast(f"x {symbol} y") for name, symbol in symbols.items()}
    by_name |= {"matmul": _matmul, "bmm": _matmul, "select": _select}
    by_name |= {"masked_select": _masked_select}
    table = {getattr(owner, n): each for n, each in by_name.items() for owner in (torch, Tensor)}
    methods = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "matmul": "matmul"}
    table |= {getattr(Tensor, f"__{method}__"): by_name[name] for method, name in methods.items()}
    return table | {
        F.softmax: _functional_softmax(by_name["softmax"]),
        F.log_softmax: _functional_softmax(by_name["log_softmax"]),
        F.layer_norm: _norm(_arithmetic.layer_norm),
        F.rms_norm: _norm(_arithmetic.rms_norm),
        F.linear: _linear,
        F.scaled_dot_product_attention: _attend,
        F.cross_entropy: _cross_entropy,
        torch.cat: _cat,
        torch.concat: _cat,
        torch.concatenate: _cat,
        torch.nested.to_padded_tensor: _to_padded,
        Tensor.to_padded_tensor: _to_padded,
    }


_HANDLERS = _table()
