"""The outputs of the losses, for whichever library allocates them."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from kiln._errors import ArgumentError
from kiln._results import RESULTS

Arguments = dict[str, Any]
Shape = tuple[int, ...]
Output = TypeVar("Output")

# "loss" for that alone, or a sequence of names for a tuple.
Returns = str | Sequence[str]


def names_in(returns: Returns) -> list[str]:
    return [returns] if isinstance(returns, str) else list(returns)


def picked(outputs: Mapping[str, Output], returns: Returns) -> Output | tuple[Output, ...]:
    return outputs[returns] if isinstance(returns, str) else tuple(outputs[n] for n in returns)


class LossOutputs:
    def __init__(self, function: str) -> None:
        self.function = function
        self.results = RESULTS[function]
        reduced, rows, self.gradients = (
            tuple(name for name, result in self.results.items() if result.shape == shape)
            for shape in ("reduced", "rows", "gradient")
        )
        self.forward = tuple(name for name in reduced + rows if name != "statistics")
        self.companions = {name: r.comes_with for name, r in self.results.items() if r.comes_with}

    def needed(self, names: Sequence[str], known: Sequence[str], arguments: Arguments) -> list[str]:
        """`names`, which must be among `known`, and whatever must be computed with them."""
        for name in names:
            if name not in known:
                raise ArgumentError(
                    f"{self.function}: returns has {name!r}, but may have {', '.join(known)}"
                )
            need = self.results[name].needs
            if need and arguments.get(need) is None:
                raise ArgumentError(f"{self.function}: returns has {name!r}, so {need} is needed")
        companions = [
            name
            for name, causes in self.companions.items()
            if any(cause in names or arguments.get(cause) is not None for cause in causes)
        ]
        return list(dict.fromkeys([*companions, *names]))

    def describe(self, name: str, arguments: Arguments, library: Any) -> tuple[Shape, Any]:
        """An output's shape, and its type among those of the module `library`."""
        result = self.results[name]
        if result.shape == "gradient":
            source = arguments[result.needs]
            return tuple(source.shape), source.dtype
        dtype = getattr(library, result.dtype)
        if result.shape == "reduced" and arguments.get("reduction") != "none":
            return (), dtype
        shape = _predictions(arguments)
        if result.shard_width and arguments.get("class_start") is not None:
            shape += (result.shard_width,)
        elif result.width == "top_k":
            shape += (_top_k(arguments),)
        elif isinstance(result.width, str):
            shape += tuple(arguments[result.width].shape[-1:])
        elif result.width:
            shape += (result.width,)
        return shape, dtype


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
    if not 1 <= k <= 256:
        raise ArgumentError(f"top_k is {k}, but must be from 1 to 256")
    return k


CROSS_ENTROPY = LossOutputs("cross_entropy")
LINEAR_CROSS_ENTROPY = LossOutputs("linear_cross_entropy")
LINEAR_DIVERGENCE = LossOutputs("linear_divergence")
