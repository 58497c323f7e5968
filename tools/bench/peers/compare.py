"""Times Kiln beside the hardware's ceilings and its peers, in one process on one GPU.

It reports time, peak memory, and error against fp32 PyTorch. Each peer takes part if it is
installed, and the trainers need TRL.
"""

import argparse
import contextlib
import dataclasses
import json
import sys
from importlib import metadata
from pathlib import Path

import torch

import attention
import cross_entropy
import decoding
import distillation
import filtering
import jagged
import kiln
import linear_cross_entropy
import linear_options
import matmul
import report
import rows
import step
import trainers
from harness import Result, measure

SUITES = {
    "call": cross_entropy.call_cases,
    "cross_entropy": cross_entropy.cases,
    "rows": rows.cases,
    "linear": linear_cross_entropy.cases,
    "long": linear_cross_entropy.long_cases,
    "options": linear_options.cases,
    "beside": linear_options.beside_cases,
    "routes": linear_options.route_cases,
    "distillation": distillation.cases,
    "trainers": trainers.cases,
    "workspaces": filtering.workspace_cases,
    "filtering": filtering.cases,
    "jagged": jagged.cases,
    "matmul": matmul.cases,
    "attention": attention.cases,
    "scores": attention.score_cases,
    "portable_attention": attention.portable_cases,
    "decoding": decoding.attention_cases,
    "head": decoding.head_cases,
    "ragged": jagged.width_cases,
    "step": step.cases,
}


def _versions() -> dict[str, str]:
    versions = {"Kiln": kiln.__version__, "PyTorch": str(torch.__version__)}
    for package in ("liger-kernel", "cut-cross-entropy", "quack-kernels", "flash-attn-4", "trl"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}")
    parser.add_argument(
        "--without", action="append", default=[], metavar="NAME", help="a peer to leave out"
    )
    parser.add_argument("--json", type=Path, help="a file for the results")
    parser.add_argument("--chart", type=Path, help="a .png or .svg file; it needs matplotlib")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()!r}")
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU")

    gpu, versions = torch.cuda.get_device_name(), _versions()
    title = ", ".join([gpu, *map(" ".join, versions.items())])
    print(title)
    torch.manual_seed(0)
    results: list[Result] = []
    for suite in options.suites or SUITES:
        for case in SUITES[suite]():
            baseline, *others = case.contenders
            case.contenders = [baseline, *(e for e in others if e.name not in options.without)]
            measured = measure(case)
            print(report.table(measured), flush=True)
            results += measured
            # After each case, so that an interruption loses nothing.
            if options.json:
                records = list(map(dataclasses.asdict, results))
                document = {"version": 1, "gpu": gpu, "packages": versions, "results": records}
                options.json.write_text(json.dumps(document, indent=1) + "\n")
    if options.chart:
        report.chart(results, title, options.chart)


if __name__ == "__main__":
    main()
