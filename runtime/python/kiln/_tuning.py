import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from kiln._command import PROGRAM, environment_for_program
from kiln._errors import ArgumentError, Error
from kiln._runtime import Document, Path, encode_document, join_paths

BAD_INPUT = 2


@dataclass(frozen=True, kw_only=True)
class TuneResult:
    """How one problem's search ended. `config` is where the winner differs from the default.

    The times are those of the call `example`, which an earlier sweep may have chosen.
    """

    line: int
    problem: dict[str, str]
    example: dict[str, str]
    ending: Literal["improved", "default", "unfinished", "skipped"]
    config: dict[str, str]
    microseconds: float
    default_microseconds: float
    trials: int
    message: str


def tune(
    manifest: Document,
    *,
    device: str = "cuda",
    table: Path | None = None,
    cache_dir: Path | None = None,
    operator_path: Path | Iterable[Path] | None = None,
    budget: float | None = None,
    timeout: float | None = None,
    shard: tuple[int, int] | str | None = None,
    report: Path | None = None,
    jobs: int | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> list[TuneResult]:
    """Runs `kiln tune`, whose options docs/tuning.md gives. `progress` takes (done, total).

    Runtimes that are made afterwards use the results. An interrupt loses only the heat in hand.
    """
    options = {
        "device": device,
        "table": None if table is None else os.fsdecode(table),
        "budget": budget,
        "timeout": timeout,
        "shard": shard if shard is None or isinstance(shard, str) else "/".join(map(str, shard)),
        "report": None if report is None else os.fsdecode(report),
        "jobs": jobs,
    }
    for name, value in {**options, "cache_dir": cache_dir}.items():
        if value in ("", b""):
            raise ArgumentError(f"{name} is empty; give a value, or leave it out")
    words = [f"--{name}={value}" for name, value in options.items() if value is not None]
    environment = environment_for_program()
    if cache_dir is not None:
        environment["KILN_CACHE_DIR"] = os.fsdecode(cache_dir)
    if (folders := join_paths(operator_path)) is not None:
        environment["KILN_OPERATOR_PATH"] = os.fsdecode(folders)

    with (
        tempfile.NamedTemporaryFile(prefix="manifest-") as copy,
        tempfile.TemporaryFile() as errors,
    ):
        source = encode_document(manifest)
        # The text may be too long for a command line.
        if source.lstrip().startswith((b"{", b"[")):
            copy.write(source)
            copy.flush()
            source = os.fsencode(copy.name)
        with subprocess.Popen(
            [PROGRAM, "tune", "--json", "--events", *words, "--", source],
            stdout=subprocess.PIPE,
            stderr=errors,
            env=environment,
        ) as command:
            try:
                answer = _follow(command.stdout or (), progress)
            except BaseException:
                command.kill()
                raise
        if command.returncode != 0:
            errors.seek(0)
            message = errors.read().decode(errors="replace").replace(copy.name, "the manifest")
            raise (ArgumentError if command.returncode == BAD_INPUT else Error)(
                message.strip().removeprefix("kiln: error: ")
                or f"kiln tune ended with status {command.returncode}"
            )
    return [TuneResult(**result) for result in answer["results"]]


def _follow(lines: Iterable[bytes], progress: Callable[[int, int], object] | None) -> Any:
    """Passes on the events, and returns the JSON object that ends them."""
    answer = None
    for line in lines:
        if line.startswith(b'{"compiled"'):
            answer = json.loads(line)
        elif line.startswith(b"progress ") and progress is not None:
            _, done, total = line.split()
            progress(int(done), int(total))
    return answer
