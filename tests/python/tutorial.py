"""Follows docs/custom-tutorial.md in the current folder, with the `kiln` and `python` on PATH."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def shell(script, **options):
    return subprocess.run(["bash", "-ec", script], capture_output=True, text=True, **options)


def follow():
    text = (ROOT / "docs/custom-tutorial.md").read_text()
    for name, content in re.findall(r"as `(\S+)`:\n\n```\w+\n(.*?)```", text, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    session = shell("".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)))
    assert session.returncode == 0, session.stderr
    assert "registers" in session.stdout and "threads=" in session.stdout, session.stdout
    assert session.stdout.endswith("\n0 compiled\n"), session.stdout

    kernel = Path("operators/row_mean/kernel.cu")
    kernel.write_text(kernel.read_text().replace("__syncthreads();", ""))
    report = shell("KILN_OPERATOR_PATH=operators python program.py").stderr
    assert re.search("race: .* at kernel.cu:[69].* at kernel.cu:[69]", report), report
