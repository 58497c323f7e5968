"""Gradient filtering's threshold."""

from kiln._errors import ArgumentError

_AUTOMATIC = -1.0  # KILN_FILTER_AUTO


def threshold(filter_eps: float | str | None) -> float | None:
    """What the C API takes for `filter_eps`."""
    if filter_eps == "auto":
        return _AUTOMATIC
    if isinstance(filter_eps, str | bool) or filter_eps == _AUTOMATIC:
        raise ArgumentError(f"filter_eps is {filter_eps!r}, but must be from 0 to 1, or 'auto'")
    return filter_eps
