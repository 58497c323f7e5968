"""The files of 0.1.0, carried through docs/upgrading.md."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import released_calls
from kiln.torch import packed

RELEASED = Path(__file__).parents[1] / "released"

pytestmark = pytest.mark.skipif(not RELEASED.exists(), reason="a bundle has no released files")


def command(*words, **environment):
    words = [sys.executable, "-m", "kiln", *map(str, words)]
    return subprocess.run(
        words, capture_output=True, text=True, env={**os.environ, **environment}, check=False
    )


def test_a_released_manifest_prewarms_the_calls_that_recorded_it(cpu, use_runtime, tmp_path):
    use_runtime(cache_dir=tmp_path).prewarm(RELEASED / "manifest-torch.jsonl", archs="host")
    runtime = use_runtime(cache_dir="", cache_path=tmp_path, jit="off")
    released_calls.make_calls()
    counters = runtime.counters()
    assert counters.disk_hits > 40 and (counters.misses, counters.fallbacks) == (0, 0)


def test_a_released_line_for_heads_of_128_serves_those_of_96(cpu, use_runtime, tmp_path):
    line = {"version": 1, "op": "jagged_attention", "head_size": 128}
    use_runtime(cache_dir=tmp_path).prewarm(line, archs="host")
    runtime = use_runtime(cache_dir="", cache_path=tmp_path, jit="off")
    x = torch.randn(1, 1, 96).bfloat16()
    assert torch.equal(packed.attention(x, x, x, torch.tensor([0, 1])), x)
    assert (runtime.counters().misses, runtime.counters().fallbacks) == (0, 1)


def test_a_released_table_is_shipped_whole_and_reported_as_stale(tmp_path):
    table, profile = RELEASED / "tuning-h100.json", RELEASED / "gpu-profile.json"
    released = json.loads(table.read_text())["entries"]
    # That profile's driver takes only an NVRTC 12, and this machine may have none.
    gpu = json.dumps(json.loads(profile.read_text())["gpus"][0])
    manifest = json.dumps(released[0]["problem"])

    assert command("check", tmp_path, manifest, "--gpu", gpu).returncode == 1
    made = command("prewarm", manifest, "--gpu", gpu, "--table", table, KILN_CACHE_DIR=tmp_path)
    assert made.returncode == 0, made.stderr
    shipped = json.loads((tmp_path / "tuning.json").read_text())["entries"]
    assert len(shipped) == len(released) and all(entry in shipped for entry in released)

    checked = command("check", tmp_path, manifest, "--gpu", gpu)
    assert checked.returncode == 0 and "it is stale" in checked.stderr
    assert command("check", tmp_path, manifest, "--gpu", gpu, "--strict").returncode == 1
