"""Runs clang-tidy with Bazel's compile flags, in parallel, and remembers what was clean.

Also writes compile_commands.json, which editors read.
"""

import argparse
import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Flags that only GCC knows, and flags that name an output (with their number of values).
DROPPED_FLAGS = {"-fno-canonical-system-headers": 0, "-MD": 0, "-MF": 1, "-o": 1}


def output_of(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return result.stdout


def compile_commands(bazel: list[str]) -> dict[str, list[str]]:
    """Maps each source in the workspace to a command that compiles it from the workspace's root."""
    # Generated files and header links must exist, but nothing need be compiled.
    output_of(*bazel, "build", "--output_groups=compilation_prerequisites_INTERNAL_", "//...")
    graph = output_of(*bazel, "aquery", "--output=jsonproto", "mnemonic(CppCompile, //...)")
    output_base = output_of(*bazel, "info", "output_base").strip()

    commands = {}
    for action in json.loads(graph).get("actions", []):
        command = []
        arguments = iter(action["arguments"])
        for argument in arguments:
            if argument in DROPPED_FLAGS:
                for _ in range(DROPPED_FLAGS[argument]):
                    next(arguments)
            elif argument.startswith("external/"):
                command.append(f"{output_base}/{argument}")
            else:
                command.append(argument)
        commands[command[command.index("-c") + 1]] = command
    return commands


def files_read_by(command: list[str]) -> list[str]:
    """The source and every header that it includes."""
    return output_of(*command, "-M").replace("\\\n", " ").split()[1:]


@functools.cache
def digest_of(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def cache_key(version: str, source: str, command: list[str], inputs: list[str]) -> str:
    """Covers all that decides a result, but not where the checkout is, so clones share results."""
    configs = [folder / ".clang-tidy" for folder in Path(source).parents]
    contents = [digest_of(path) for path in [*inputs, *map(str, filter(Path.exists, configs))]]
    flags = [argument.rpartition("/external/")[2] for argument in command]
    return hashlib.sha256(json.dumps([version, flags, contents]).encode()).hexdigest()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clang-tidy", required=True, help="the program to run")
    parser.add_argument("--cache", required=True, type=Path, help="a folder for clean results")
    parser.add_argument("--files", required=True, nargs="+", help="sources and headers to check")
    parser.add_argument("--bazel", required=True, nargs=argparse.REMAINDER, help="Bazel's command")
    options = parser.parse_args()

    commands = compile_commands(options.bazel)
    database = [{"directory": os.getcwd(), "file": f, "arguments": c} for f, c in commands.items()]
    Path("compile_commands.json").write_text(json.dumps(database, indent=1))
    version = output_of(options.clang_tidy, "--version")
    options.cache.mkdir(parents=True, exist_ok=True)

    wanted = set(options.files)
    unbuilt = sorted(f for f in wanted if f.endswith((".cc", ".c")) and f not in commands)
    for source in unbuilt:
        print(f"{source}: error: no Bazel target compiles this file", file=sys.stderr)
    has_headers = any(not f.endswith((".cc", ".c")) for f in wanted)

    def is_clean(source: str) -> bool:
        # A header is checked through the sources that include it.
        inputs = files_read_by(commands[source])
        if wanted.isdisjoint(os.path.relpath(os.path.realpath(path)) for path in inputs):
            return True
        stamp = options.cache / cache_key(version, source, commands[source], inputs)
        if stamp.exists():
            return True
        tidy = [options.clang_tidy, "--quiet", "-p", ".", source]
        result = subprocess.run(tidy, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(result.stdout or result.stderr, end="", flush=True)
            return False
        stamp.touch()
        return True

    sources = sorted(source for source in commands if has_headers or source in wanted)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(is_clean, sources))
    return 0 if all(results) and not unbuilt else 1


if __name__ == "__main__":
    sys.exit(main())
