"""The divergence between a student's head and a teacher's, for distillation."""

from typing import TYPE_CHECKING, Any, TypedDict, overload

import torch
from torch import Tensor

from kiln._errors import ArgumentError
from kiln._loss_outputs import Returns
from kiln.torch import _loss_operators as operators
from kiln.torch._dtensor import PEERS, gathered, groups_of, is_dtensor, stage
from kiln.torch._losses import autocast_head, check_dense, check_names
from kiln.torch._schema import Results

if TYPE_CHECKING:
    from typing_extensions import Unpack


class DivergenceOptions(TypedDict, total=False):
    """docs/linear-divergence.md explains them."""

    linear_bias: Tensor | None
    teacher_linear_bias: Tensor | None
    target: Tensor | None
    ignore_index: int | None
    shift: int
    temperature: float | None
    logit_scale: float | None
    teacher_logit_scale: float | None
    softcap: float | None
    teacher_softcap: float | None
    valid_classes: int | None
    divisor: float | Tensor | None
    workspace_bytes: int | None
    early_gradients: bool


_OPTIONS = frozenset(DivergenceOptions.__annotations__)


@overload
def linear_divergence(
    input: Tensor,
    linear_weight: Tensor,
    teacher_input: Tensor,
    teacher_linear_weight: Tensor,
    *,
    beta: float = ...,
    reduction: str = ...,
    returns: str = ...,
    **options: "Unpack[DivergenceOptions]",
) -> Tensor: ...
@overload
def linear_divergence(
    input: Tensor,
    linear_weight: Tensor,
    teacher_input: Tensor,
    teacher_linear_weight: Tensor,
    *,
    beta: float = ...,
    reduction: str = ...,
    returns: tuple[str, ...] | list[str],
    **options: "Unpack[DivergenceOptions]",
) -> tuple[Tensor, ...]: ...
def linear_divergence(
    input: Tensor,
    linear_weight: Tensor,
    teacher_input: Tensor,
    teacher_linear_weight: Tensor,
    *,
    beta: float = 0.0,
    reduction: str = "mean",
    returns: Returns = "loss",
    **options: Any,
) -> Results:
    """KL(teacher || student) for a `beta` of 0, the reverse for 1, and Jensen-Shannon between.

    Neither side's logits are ever whole in memory. The teacher gets no gradient. `returns` may also
    name "entropy", which is the student's for each row, and has no gradient.
    """
    groups = groups_of(linear_weight, teacher_linear_weight)
    with stage(groups, "gathering two heads"):
        check_names("linear_divergence", options, _OPTIONS)
        _check("", input, linear_weight)
        _check("teacher_", teacher_input, teacher_linear_weight)
    early = options.pop("early_gradients", True)
    arguments = options | {"beta": beta, "reduction": reduction}
    arguments[PEERS] = groups_of(linear_weight) if linear_weight.requires_grad else []
    arguments |= _head("", input, linear_weight, options.get("linear_bias"))
    with torch.no_grad():
        bias = options.get("teacher_linear_bias")
        teacher = _head("teacher_", teacher_input, teacher_linear_weight, bias)
    arguments |= {name: x.detach() if isinstance(x, Tensor) else x for name, x in teacher.items()}
    with stage(groups, "a divergence with gathered heads"):
        return operators.linear_divergence.compute(arguments, returns, early)


def _check(prefix: str, input: Tensor, weight: Tensor) -> None:
    check_dense(prefix + "input", input)
    check_dense(prefix + "linear_weight", weight)
    if is_dtensor(input):
        raise ArgumentError(f"{prefix}input is a DTensor, but only a head's parameters may be")


def _head(prefix: str, input: Tensor, weight: Tensor, bias: Tensor | None) -> dict[str, Any]:
    input, weight = autocast_head(input, gathered(weight))
    head = {"input": input, "linear_weight": weight, "linear_bias": gathered(bias)}
    return {prefix + name: tensor for name, tensor in head.items()}
