"""The losses, for arrays of any library. The results are arrays of the same one."""

from typing import Any

from kiln._arrays import Array, Home
from kiln._filter import threshold
from kiln._loss_outputs import (
    CROSS_ENTROPY,
    LINEAR_CROSS_ENTROPY,
    LINEAR_DIVERGENCE,
    Arguments,
    LossOutputs,
    Returns,
    names_in,
    picked,
)


def cross_entropy(
    logits: Array, target: Array | None = None, *, returns: Returns = "loss", **options: Any
) -> Any:
    """The cross entropy of `logits`, whose last axis is the classes.

    `returns` names an output, or several for a tuple, such as ("loss", "grad_logits").
    docs/cross-entropy.md lists the outputs and the options. top_k sets the width of top_classes.
    """
    arguments = {"logits": logits, "target": target, **options}
    return _run(CROSS_ENTROPY, Home("logits", logits), arguments, returns)


def linear_cross_entropy(
    input: Array,
    linear_weight: Array,
    target: Array | None = None,
    *,
    returns: Returns = "loss",
    **options: Any,
) -> Any:
    """The cross entropy of `input @ linear_weight.T`, which is never whole in memory.

    `returns` and `options` are as for `cross_entropy`; see docs/linear-cross-entropy.md.
    """
    arguments = {"input": input, "linear_weight": linear_weight, "target": target, **options}
    arguments["filter_eps"] = threshold(options.get("filter_eps"))
    return _run(LINEAR_CROSS_ENTROPY, Home("input", input), arguments, returns)


def linear_divergence(
    input: Array,
    linear_weight: Array,
    teacher_input: Array,
    teacher_linear_weight: Array,
    *,
    returns: Returns = "loss",
    **options: Any,
) -> Any:
    """The divergence between two linear layers' softmaxes; see docs/linear-divergence.md."""
    teacher = {"teacher_input": teacher_input, "teacher_linear_weight": teacher_linear_weight}
    arguments = {"input": input, "linear_weight": linear_weight, **teacher, **options}
    return _run(LINEAR_DIVERGENCE, Home("input", input), arguments, returns)


def _run(outputs: LossOutputs, home: Home, arguments: Arguments, returns: Returns) -> Any:
    for name in outputs.needed(names_in(returns), list(outputs.results), arguments):
        if arguments.get(name) is None:
            arguments[name] = home.empty(*outputs.describe(name, arguments, home.library))
    home.call(outputs.function, arguments | {"top_k": None})
    return picked(arguments, returns)
