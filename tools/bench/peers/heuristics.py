"""How far the heuristics are from the best that tuning finds.

Reads the table of a sweep over held_out_shapes.jsonl, and exits with 1 if they miss the criteria.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path
from typing import Any

MEAN_LIMIT = 1.03
WORST_LIMIT = 1.10


def _words(settings: dict[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in settings.items())


def _finished_entries(table: Path) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = json.loads(table.read_text("utf-8-sig"))["entries"]
    if not entries:
        raise ValueError("it has no entries")
    for entry in entries:
        # Its best so far would flatter the default.
        if not entry["finished"]:
            raise ValueError(f"{_words(entry['problem'])} is unfinished; tune again to go on")
    return entries


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    table = parser.parse_args().table
    try:
        entries = _finished_entries(table)
        ratios = [entry["default_microseconds"] / entry["microseconds"] for entry in entries]
    except KeyError as member:
        parser.error(f"cannot use {table}: {member} is missing")
    except (OSError, TypeError, ValueError) as fault:
        parser.error(f"cannot use {table}: {fault}")

    for ratio, entry in zip(ratios, entries, strict=True):
        example = _words(entry.get("example", entry["problem"]))
        print(f"{ratio:6.3f}  {example}: {_words(entry['config']) or 'the default'}")
    mean, worst = statistics.geometric_mean(ratios), max(ratios)
    print(f"{mean:6.3f}  geometric mean of {len(ratios)} (at most {MEAN_LIMIT:.2f})")
    print(f"{worst:6.3f}  worst (at most {WORST_LIMIT:.2f})")
    return 0 if mean <= MEAN_LIMIT and worst <= WORST_LIMIT else 1


if __name__ == "__main__":
    sys.exit(main())
