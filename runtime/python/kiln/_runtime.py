import json
import os
import re
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from kiln import _native
from kiln._errors import ArgumentError, TuningWarning
from kiln._nvrtc import load_from_wheels
from kiln._pytorch import refuse_tracing

Path = str | os.PathLike[str]

# A file's name, JSON text, or what that text would hold.
Document = Path | Mapping[str, Any] | Sequence[Mapping[str, Any]]

DLPACK_CPU = 1
DLPACK_CUDA = 2


@dataclass(frozen=True, kw_only=True)
class Counters:
    """What a runtime has done. docs/embedding.md explains each."""

    hits: int
    misses: int
    fallbacks: int
    compiled: int
    compile_ns: int
    disk_hits: int
    cache_faults: int


class Runtime:
    """Owns the caches. Any number of threads may use one at once.

    An option that is left out comes from the environment, as in docs/embedding.md. A runtime lasts
    as long as the process, since queued kernels and captured graphs can outlive any reference.
    """

    def __init__(
        self,
        *,
        cache_dir: Path | None = None,
        cache_path: Path | Iterable[Path] | None = None,
        cache_max_bytes: int | None = None,
        cache_trust: str | Iterable[str] | None = None,
        jit: Literal["on", "off", "background"] | None = None,
        gemm: Literal["auto", "portable", "cublas"] | None = None,
        operator_path: Path | Iterable[Path] | None = None,
        record: Path | None = None,
        tuning: Path | None = None,
        log_level: Literal["debug", "info", "warn", "error", "off"] | None = None,
    ) -> None:
        load_from_wheels()
        self._handle = _native.create_runtime(
            {
                "cache_dir": None if cache_dir is None else os.fsencode(cache_dir),
                "cache_path": join_paths(cache_path),
                "operator_path": join_paths(operator_path),
                "cache_max_bytes": cache_max_bytes,
                "cache_trust": None if cache_trust is None else ",".join(_each(cache_trust)),
                "jit": jit,
                "gemm": gemm,
                "record": None if record is None else os.fsencode(record),
                "tuning": None if tuning is None else os.fsencode(tuning),
                "log_level": log_level,
            }
        )

    def call(self, function: str, /, **arguments: Any) -> None:
        """Enqueues the C function `kiln_<function>`, which writes to the arrays that it is given.

        The arguments are the fields of its struct and of kiln_call.
        """
        refuse_tracing(function)
        _native.call(self._handle, function, arguments, False, False)

    def register_operator(
        self, source: Path | Mapping[str, Any], files: Mapping[str, str] | None = None
    ) -> str:
        """Adds an operator of your own, in place of any with its name, which it returns.

        `source` is its folder. With `files`, which are texts by their paths, it is the declaration.
        """
        if files is None and not isinstance(source, Mapping):
            return _native.register_operator(self._handle, {"folder": os.fsencode(source)})
        texts = tuple(part for pair in (files or {}).items() for part in pair)
        return _native.register_operator(
            self._handle, {"declaration": encode_document(source), "files": texts}
        )

    def workspace_bytes(self, function: str, /, **arguments: Any) -> tuple[int, int]:
        """The least workspace that this call can use, and the size that it prefers."""
        return _native.workspace_bytes(self._handle, function, arguments)

    def check_faults(self, device: str, *, stream: int | None = None, status: Any = None) -> None:
        """Waits for `stream`, and raises BadDataError if a kernel has met a bad value."""
        options = {"stream": stream, "status": status}
        _native.check_faults(self._handle, _dlpack_device(device), options)

    def prewarm(
        self,
        manifest: Document,
        *,
        archs: str | Iterable[str] = (),
        gpus: Path | Mapping[str, Any] | Iterable[Document] = (),
        jobs: int | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> None:
        """Compiles a manifest into the cache, with no GPU. `progress` takes (done, total)."""
        arguments = {
            "manifest": encode_document(manifest),
            "archs": _each(archs),
            "gpus": tuple(map(encode_document, _each(gpus))),
            "jobs": jobs,
        }
        _native.prewarm(self._handle, arguments, progress)

    def load(self, manifest: Document, device: str) -> None:
        """Puts a manifest's kernels on a device, so that no call waits for them.

        It gives a TuningWarning for each reason why tuning is not in effect.
        """
        notes = _native.load(self._handle, encode_document(manifest), _dlpack_device(device))
        for note in notes.splitlines():
            warnings.warn(note, TuningWarning, stacklevel=2)

    def wait_for_compiles(self) -> None:
        """Returns when nothing is being compiled in the background."""
        _native.wait_for_compiles(self._handle)

    def counters(self) -> Counters:
        return Counters(**_native.counters(self._handle))

    def metrics(self) -> str:
        """The counters in Prometheus's text format."""
        return _native.metrics(self._handle)


def _each(one_or_many: Any) -> tuple[Any, ...]:
    is_one = isinstance(one_or_many, str | bytes | os.PathLike | Mapping)
    return (one_or_many,) if is_one else tuple(one_or_many)


def join_paths(paths: Path | Iterable[Path] | None) -> bytes | None:
    return None if paths is None else b":".join(map(os.fsencode, _each(paths)))


def encode_document(document: Document) -> bytes:
    if isinstance(document, str | bytes | os.PathLike):
        return os.fsencode(document)
    # A dtype is written by its name.
    return json.dumps(document, default=str).encode()


def _dlpack_device(device: str) -> tuple[int, int]:
    match = re.fullmatch(r"(cpu|host)(?::0)?|cuda(?::(\d{1,9}))?", str(device))
    if match is None:
        raise ArgumentError(f"device is {device!r}, but must be 'cpu', 'cuda' or 'cuda:N'")
    return (DLPACK_CPU, 0) if match[1] else (DLPACK_CUDA, int(match[2] or 0))


_shared: Runtime | None = None
_creation = threading.Lock()


def get_runtime() -> Runtime:
    """The runtime of the package's functions. The first use makes it, from the environment."""
    global _shared
    if _shared is None:
        with _creation:
            _shared = _shared or Runtime()
    return _shared


def set_runtime(runtime: Runtime) -> None:
    """Makes the package's functions use `runtime` from now on."""
    global _shared
    if not isinstance(runtime, Runtime):
        raise TypeError(f"runtime must be a kiln.Runtime, not {type(runtime).__name__}")
    with _creation:
        _shared = runtime
