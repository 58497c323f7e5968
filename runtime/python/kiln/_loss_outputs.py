"""The outputs of the two losses, for whichever library allocates them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kiln._errors import ArgumentError

Arguments = dict[str, Any]
Shape = tuple[int, ...]

# "loss" for that alone, or a sequence of names for a tuple.
Returns = str | Sequence[str]

_OF_ROWS = ("lse", "entropy", "argmax", "rank", "top_classes", "top_log_probs", "given_log_probs")
_INDICES = ("argmax", "rank", "top_classes")

# What the C API takes only together: each name, with the argument or output that calls for it.
_COMPANIONS = {
    "loss": ("target",),
    "top_classes": ("top_log_probs",),
    "top_log_probs": ("top_classes",),
    "given_log_probs": ("given_classes",),
    "entropy": ("grad_entropy",),
}

# What an output cannot be computed without.
_NEEDS = {
    "loss": "target",
    "top_classes": "top_k",
    "top_log_probs": "top_k",
    "given_log_probs": "given_classes",
}


@dataclass(frozen=True)
class LossOutputs:
    function: str
    forward: tuple[str, ...]
    gradients: tuple[str, ...]  # Each is "grad_" and the name of an argument.
    statistics_width: int
    shard_statistics_width: int

    def needed(self, names: Sequence[str], known: Sequence[str], arguments: Arguments) -> list[str]:
        """`names`, which must be among `known`, and whatever must be computed with them."""
        for name in names:
            if name not in known:
                raise ArgumentError(
                    f"{self.function}: returns has {name!r}, but may have {', '.join(known)}"
                )
            need = name.removeprefix("grad_") if name in self.gradients else _NEEDS.get(name)
            if need is not None and arguments.get(need) is None:
                raise ArgumentError(f"{self.function}: returns has {name!r}, so {need} is needed")
        companions = [
            name
            for name, causes in _COMPANIONS.items()
            if any(cause in names or arguments.get(cause) is not None for cause in causes)
        ]
        return list(dict.fromkeys([*companions, *names]))

    def describe(self, name: str, arguments: Arguments, library: Any) -> tuple[Shape, Any]:
        """An output's shape, and its type among those of the module `library`."""
        if name in ("loss", "accuracy") and arguments.get("reduction") != "none":
            return (), library.float32
        if name in self.gradients:
            source = arguments[name.removeprefix("grad_")]
            return tuple(source.shape), source.dtype
        shape = _predictions(arguments)
        if name == "statistics":
            is_shard = arguments.get("class_start") is not None
            shape += (self.shard_statistics_width if is_shard else self.statistics_width,)
        elif name == "given_log_probs":
            shape += tuple(arguments["given_classes"].shape[-1:])
        elif name.startswith("top_"):
            shape += (_top_k(arguments),)
        return shape, library.int64 if name in _INDICES else library.float32


def summary_shape(arguments: Arguments, ranks_classes: bool) -> Shape:
    """That of a shard's summary, whose width is KILN_SHARD_SUMMARY_WIDTH."""
    given = arguments.get("given_classes")
    width = 8 + (2 * _top_k(arguments) if ranks_classes else 0)
    return (*_predictions(arguments), width + (0 if given is None else given.shape[-1]))


def _predictions(arguments: Arguments) -> Shape:
    """The shape of what has one value for each softmax."""
    if "logits" in arguments:
        return tuple(arguments["logits"].shape[:-1])
    rows = tuple(arguments["input"].shape[:-1])
    if rows and (shift := arguments.get("shift")):
        rows = (*rows[:-1], max(rows[-1] - max(shift, 0), 0))
    return rows + tuple(arguments["linear_weight"].shape[1:-1])


def _top_k(arguments: Arguments) -> int:
    k: int = arguments["top_k"]
    if not 1 <= k <= 32:
        raise ArgumentError(f"top_k is {k}, but must be from 1 to 32")
    return k


CROSS_ENTROPY = LossOutputs("cross_entropy", ("loss", *_OF_ROWS), ("grad_logits",), 2, 3)
LINEAR_CROSS_ENTROPY = LossOutputs(
    "linear_cross_entropy",
    ("loss", "accuracy", *_OF_ROWS),
    ("grad_input", "grad_linear_weight", "grad_linear_bias"),
    4,
    4,
)
