"""The losses as functions with PyTorch's signatures."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, TypedDict, overload

import torch
from torch import Tensor

from kiln._errors import ArgumentError
from kiln._filter import threshold
from kiln._loss_outputs import Returns
from kiln.torch import _loss_operators as operators
from kiln.torch._chunking import Options, as_arguments
from kiln.torch._dtensor import PEERS, is_dtensor, on_local_tensors
from kiln.torch._operator import is_observed
from kiln.torch._overwriting import may_overwrite
from kiln.torch._schema import Arguments, Results, check_tensor
from kiln.torch._shards import group_name, sharing_errors_if_sharded
from kiln.torch._shortcut import loss_alone
from kiln.torch._within import within

if TYPE_CHECKING:
    from typing_extensions import Unpack


class LossExtras(TypedDict, total=False):
    """What both losses take beyond PyTorch's arguments. docs/cross-entropy.md explains them."""

    softcap: float | None
    temperature: float | Tensor | None
    z_loss: float | None
    valid_classes: int | None
    divisor: float | Tensor | None
    batch_invariant: bool
    given_classes: Tensor | None
    top_k: int | None
    early_gradients: bool  # False leaves all work on the gradients to the backward pass.
    # With these two, each rank has a shard of the classes; see docs/vocabulary-parallelism.md.
    process_group: "torch.distributed.ProcessGroup | None"
    class_start: int | None


class CrossEntropyExtras(LossExtras, total=False):
    dim: int | None  # The axis of the classes, if not PyTorch's.
    inplace_backward: bool  # Lets the gradient overwrite the logits.


class LinearExtras(LossExtras, total=False):
    shift: int
    token_scaling: bool
    within_classes: Tensor | None  # Normalises the loss and given_log_probs within these.
    workspace_bytes: int | None
    filter_eps: float | Literal["auto"] | None  # docs/gradient-filtering.md explains these four.
    exact_grad_input: bool
    exact_grad_linear_weight: bool
    filter_report: Tensor | None  # Two floats, written when the gradients are computed.


CROSS_ENTROPY_EXTRAS = frozenset(CrossEntropyExtras.__annotations__)
LINEAR_EXTRAS = frozenset(LinearExtras.__annotations__)

# The private keyword under which a jagged loss passes its offsets, lengths and shift.
SEGMENTS = "_segments"


@overload
def cross_entropy(
    input: Tensor,
    target: Tensor | None,
    weight: Tensor | None = ...,
    size_average: bool | None = ...,
    ignore_index: int = ...,
    reduce: bool | None = ...,
    reduction: str = ...,
    label_smoothing: float = ...,
    *,
    returns: str = ...,
    **extras: "Unpack[CrossEntropyExtras]",
) -> Tensor: ...
@overload
def cross_entropy(
    input: Tensor,
    target: Tensor | None,
    weight: Tensor | None = ...,
    size_average: bool | None = ...,
    ignore_index: int = ...,
    reduce: bool | None = ...,
    reduction: str = ...,
    label_smoothing: float = ...,
    *,
    returns: tuple[str, ...] | list[str],
    **extras: "Unpack[CrossEntropyExtras]",
) -> tuple[Tensor, ...]: ...
def cross_entropy(
    input: Tensor,
    target: Tensor | None,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    returns: Returns = "loss",
    **extras: Any,
) -> Results:
    """As torch.nn.functional.cross_entropy, but the loss is fp32.

    `returns` names an output, or several for a tuple, such as ("loss", "lse").
    """
    if size_average is not None or reduce is not None:
        reduction = torch.nn._reduction.legacy_get_string(size_average, reduce)
    if not (extras or label_smoothing) and weight is None and returns == "loss":
        loss = loss_alone(input, target, ignore_index, reduction)
        if loss is not None:
            return loss

    arguments: Arguments = {
        "weight": weight,
        "ignore_index": ignore_index,
        "reduction": reduction,
        "label_smoothing": label_smoothing or None,
    }
    with sharing_errors_if_sharded(extras):
        return _cross_entropy(input, target, arguments, returns, extras)


def _cross_entropy(
    input: Tensor, target: Tensor | None, arguments: Arguments, returns: Returns, extras: Arguments
) -> Results:
    _check_tensors(input, target)
    dim = extras.pop("dim", None)
    # A compiled backward pass always multiplies, which costs more than the early gradient saves.
    early = extras.pop("early_gradients", not torch.compiler.is_compiling())
    if extras.get("inplace_backward"):
        early, extras["inplace_backward"] = False, may_overwrite(input)
    if input.ndim > 2 or dim is not None:
        dim = 1 if dim is None else dim
        if target is not None and target.is_floating_point() and target.ndim == input.ndim:
            target = target.movedim(dim, -1)
        input = input.movedim(dim, -1)
    arguments |= {"logits": input, "target": _widened(target)}
    segments = extras.pop(SEGMENTS, {})
    arguments |= segments | _checked("cross_entropy", extras, CROSS_ENTROPY_EXTRAS)
    operator = operators.jagged_cross_entropy if segments else operators.cross_entropy
    return operator.compute(arguments, returns, early)


@overload
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor | None,
    *,
    linear_bias: Tensor | None = ...,
    weight: Tensor | None = ...,
    reduction: str = ...,
    ignore_index: int | None = ...,
    label_smoothing: float = ...,
    options: Options | None = ...,
    returns: str = ...,
    **extras: "Unpack[LinearExtras]",
) -> Tensor: ...
@overload
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor | None,
    *,
    linear_bias: Tensor | None = ...,
    weight: Tensor | None = ...,
    reduction: str = ...,
    ignore_index: int | None = ...,
    label_smoothing: float = ...,
    options: Options | None = ...,
    returns: tuple[str, ...] | list[str],
    **extras: "Unpack[LinearExtras]",
) -> tuple[Tensor, ...]: ...
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor | None,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Options | None = None,
    returns: Returns = "loss",
    **extras: Any,
) -> Results:
    """As torch.nn.functional.linear_cross_entropy, but the loss is fp32.

    The logits are never whole in memory, whatever `options` is. `returns` names an output, or
    several for a tuple, such as ("loss", "entropy").
    """
    arguments: Arguments = {
        "input": input,
        "linear_weight": linear_weight,
        "linear_bias": linear_bias,
        "target": target,
        "weight": weight,
        "reduction": reduction,
        "ignore_index": ignore_index,
        "label_smoothing": label_smoothing or None,
        "returns": returns,
    }
    if is_dtensor(linear_weight) or is_dtensor(input):
        return on_local_tensors(linear_cross_entropy, arguments | extras | {"options": options})
    with sharing_errors_if_sharded(extras):
        _check_tensors(input, target)
        check_dense("linear_weight", linear_weight)
        if (classes := extras.pop("within_classes", None)) is not None:
            if SEGMENTS in extras:
                raise ArgumentError("within_classes cannot be used with a jagged loss")
            return within(linear_cross_entropy, classes, arguments | extras | {"options": options})
        return _linear_cross_entropy(arguments, options, extras)


def _linear_cross_entropy(
    arguments: Arguments, options: Options | None, extras: Arguments
) -> Results:
    early = extras.pop("early_gradients", True)
    segments = extras.pop(SEGMENTS, {})
    returns = arguments.pop("returns")
    arguments[PEERS] = extras.pop(PEERS, None)
    arguments["input"], arguments["linear_weight"] = autocast_head(
        arguments["input"], arguments["linear_weight"]
    )
    arguments["target"] = _widened(arguments["target"])
    arguments |= segments | ({} if options is None else as_arguments(options))
    arguments |= _checked("linear_cross_entropy", extras, LINEAR_EXTRAS)
    arguments["filter_eps"] = threshold(extras.get("filter_eps"))
    if extras.get("filter_report") is not None and is_observed():
        raise ArgumentError("filter_report is written in place, so it needs an eager call")
    operator = operators.jagged_linear_cross_entropy if segments else operators.linear_cross_entropy
    return operator.compute(arguments, returns, early)


def autocast_head(input: Tensor, classifier: Tensor) -> tuple[Tensor, Tensor]:
    """An fp32 classifier stays as it is: Kiln rounds it, and gives it an fp32 gradient."""
    device = input.device.type
    if device not in ("cuda", "cpu") or not torch.is_autocast_enabled(device):
        return input, classifier
    dtype = torch.get_autocast_dtype(device)
    halves = (torch.float16, torch.bfloat16)
    return (
        input.to(dtype) if input.dtype in (*halves, torch.float32) else input,
        classifier.to(dtype) if classifier.dtype in halves else classifier,
    )


def check_dense(name: str, value: Tensor) -> None:
    check_tensor(name, value)
    if value.is_nested:
        raise ArgumentError(f"{name} is a nested tensor, but must be a dense one")


def check_smoothing(label_smoothing: float) -> None:
    """For what keeps the option until a later call."""
    if not 0 <= label_smoothing <= 1:
        raise ArgumentError(f"label_smoothing is {label_smoothing}, but must be from 0 to 1")


def _check_tensors(input: Tensor, target: Tensor | None) -> None:
    check_dense("input", input)
    if target is not None:
        check_tensor("target", target)


def _widened(target: Tensor | None) -> Tensor | None:
    return target.long() if target is not None and target.dtype == torch.uint8 else target


def check_names(function: str, extras: Iterable[str], known: frozenset[str]) -> None:
    for name in extras:
        if name not in known:
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")


def _checked(function: str, extras: Arguments, known: frozenset[str]) -> Arguments:
    check_names(function, extras, known)
    if "process_group" in extras or "class_start" in extras:
        return extras | {"process_group": group_name(extras)}
    return extras
