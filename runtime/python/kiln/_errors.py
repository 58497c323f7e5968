class Error(RuntimeError):
    """Any failure that the library reports."""


class ArgumentError(Error, ValueError):
    """An argument broke a rule, and nothing was written."""


class BadDataError(Error, ValueError):
    """A kernel met a bad value, such as a target that is not a class."""


class NotCachedError(Error):
    """The JIT is off, and no cache holds a kernel. The message has the manifest line to add."""


class NotReadyError(Error):
    """The call's kernels are compiling in the background. Nothing ran."""


class TuningWarning(UserWarning):
    """A tuning table, or an entry of one, is not in effect."""


def error_type(status: int) -> type[Exception]:
    """What a kiln_status raises."""
    special = {
        1: ArgumentError,
        2: BadDataError,
        6: MemoryError,
        8: NotCachedError,
        9: NotReadyError,
    }
    return special.get(status, Error)
