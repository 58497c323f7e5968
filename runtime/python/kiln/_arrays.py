"""What differs between array libraries: how to allocate, and how to keep in order with them."""

import sys
from types import ModuleType
from typing import Any

from kiln._loss_outputs import Shape
from kiln._runtime import DLPACK_CPU, get_runtime

# Anything with __dlpack__, from a library that follows the array API standard or is CuPy.
Array = Any


class Home:
    """The library and device of a call's first array, where its results go."""

    def __init__(self, name: str, array: Array) -> None:
        if not hasattr(array, "__dlpack__"):
            kind = type(array).__name__
            raise TypeError(f"{name} must be an array that supports DLPack, not {kind}")
        self._array = array
        self.library = _library_of(array)

    def empty(self, shape: Shape, dtype: Any) -> Array:
        if self.library.__name__ == "cupy":
            with self._array.device:
                return self.library.empty(shape, dtype)
        return self.library.empty(shape, dtype=dtype, device=self._array.device)

    def call(self, function: str, arguments: dict[str, Any]) -> None:
        """Runs on the library's stream. If it has none to offer, waits for the results."""
        runtime = get_runtime()
        device_type, ordinal = self._array.__dlpack_device__()
        if arguments.get("stream") is None and self.library.__name__ == "cupy":
            with self._array.device:
                arguments["stream"] = self.library.cuda.get_current_stream().ptr
        runtime.call(function, **arguments)
        in_order = hasattr(self._array, "__dlpack_c_exchange_api__") or (
            arguments.get("stream") is not None
        )
        if device_type == DLPACK_CPU or not in_order:
            device = "cpu" if device_type == DLPACK_CPU else f"cuda:{ordinal}"
            runtime.check_faults(device, status=arguments.get("status"))


def _library_of(array: Array) -> ModuleType:
    if hasattr(array, "__array_namespace__"):
        library: ModuleType = array.__array_namespace__()
        return library
    for kind in type(array).__mro__:
        package = sys.modules.get(kind.__module__.partition(".")[0])
        if package is not None and hasattr(package, "empty"):
            return package
    raise TypeError(
        f"results cannot be allocated as {type(array).__name__}; pass them to Runtime.call instead"
    )
