"""Changes what a module does by changing its class, so that its parameters, ties and hooks stay.

An attribute of the instance would not do: DataParallel copies those, which would leave a wrapped
`forward` bound to the original.
"""

import functools
from collections.abc import Callable
from typing import Any

# Gives a subclass's own bases and members, for the class that it extends.
Recipe = Callable[[Any], tuple[tuple[type, ...], dict[str, Any]]]


@functools.cache
def subclass(recipe: Recipe, base: type) -> type:
    """It has the name of `base`, which libraries look up and checkpoints record."""
    mixins, members = recipe(base)

    def reduce(self: Any, protocol: int) -> Any:
        return _new, (recipe, base), self.__getstate__()

    members |= {"__reduce_ex__": reduce, "__module__": base.__module__}
    return type(base.__name__, (*mixins, base), members)


def _new(recipe: Recipe, base: type) -> object:
    return object.__new__(subclass(recipe, base))
