import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import kiln
import kiln.torch as K
import reference
from kiln import _native
from kiln._command import environment_for_program
from reference import CLASSES

HEADERS = Path(__file__).parents[2] / "runtime/include/kiln"
PROBLEM = {"op": "cross_entropy", "classes": CLASSES, "dtype": torch.float32, "rows": 12}


def loss_on(device):
    logits, target = reference.logits_problem(device)
    return K.cross_entropy(logits.detach(), target)


@pytest.mark.skipif(not HEADERS.exists(), reason="the headers are not beside the tests")
def test_binding_has_every_operator_and_field_of_the_c_api():
    text = "".join(file.read_text() for file in HEADERS.glob("*.h"))
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
    bodies = dict(re.findall(r"struct (kiln_\w+) \{(.*?)\}", text, re.DOTALL))
    signature = r"kiln_(\w+)\(\s*kiln_runtime\* \w+,\s*const (\w+)\* args,\s*const kiln_call\*"
    declared = {
        function: sorted(set(re.findall(r"(\w+);", bodies[struct])) - {"struct_size"})
        for function, struct in re.findall(signature, text)
    }
    assert "cross_entropy" in declared
    assert {name: sorted(fields) for name, fields in _native.functions().items()} == declared


def test_prewarm_then_serve_without_a_compiler(device, arch, tmp_path, use_runtime):
    builder = kiln.Runtime(cache_dir=tmp_path / "kernels")
    seen = []
    builder.prewarm(PROBLEM, archs=arch, progress=lambda *step: seen.append(step))
    built = builder.counters().compiled
    assert built > 0 and seen[-1] == (built, built)

    server = use_runtime(cache_dir="", cache_path=[tmp_path / "kernels"], jit="off")
    server.load([PROBLEM], device)
    assert loss_on(device).isfinite() and loss_on(device).isfinite()
    counters = server.counters()
    assert counters.compiled == counters.misses == 0 and counters.disk_hits > 0
    assert f"kiln_hits_total {counters.hits}\n" in server.metrics()
    with pytest.raises(kiln.NotCachedError, match='"classes": ?4900'):
        K.cross_entropy(torch.zeros(3, 4900, device=device), torch.arange(3, device=device))


def test_background_compiles_and_recording(device, tmp_path, use_runtime):
    runtime = use_runtime(cache_dir="", jit="background", record=tmp_path / "manifest.jsonl")
    with pytest.raises(kiln.NotReadyError):
        loss_on(device)
    runtime.wait_for_compiles()
    assert loss_on(device).isfinite()
    assert json.loads((tmp_path / "manifest.jsonl").read_text())["classes"] == CLASSES


def test_threads_share_a_runtime(device, use_runtime):
    logits, target = reference.logits_problem(device)
    expected = K.cross_entropy(logits, target)
    use_runtime()
    with ThreadPoolExecutor(4) as pool:
        losses = pool.map(lambda _: K.cross_entropy(logits.detach(), target), range(200))
    assert [loss.item() for loss in losses] == [expected.item()] * 200


def test_bad_options(tmp_path):
    with pytest.raises(kiln.ArgumentError, match="sometimes"):
        kiln.Runtime(jit="sometimes")
    with pytest.raises(ValueError, match="cache_max_bytes is -1"):
        kiln.Runtime(cache_max_bytes=-1)
    with pytest.raises(kiln.ArgumentError, match="cache_trust .* is '@no such group'"):
        kiln.Runtime(cache_trust=["root", "@no such group"])
    with pytest.raises(ValueError, match="null character"):
        kiln.Runtime(cache_dir="a\0b")
    runtime = kiln.Runtime(cache_dir=tmp_path)
    with pytest.raises(kiln.ArgumentError, match="clases"):
        runtime.prewarm({"op": "cross_entropy", "clases": 3}, archs="sm_80")
    with pytest.raises(kiln.Error, match="absent.jsonl"):
        runtime.prewarm(tmp_path / "absent.jsonl", archs="sm_80")
    with pytest.raises(kiln.ArgumentError, match="device is 'mps'"):
        runtime.check_faults("mps")


def test_the_command_is_shown_each_nvrtc_that_pip_installed(tmp_path, monkeypatch):
    files = ["nvidia/cu13/lib/libnvrtc.so.13", "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"]
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).touch()
    monkeypatch.syspath_prepend(tmp_path)
    environment = environment_for_program()
    for file in files:
        assert str((tmp_path / file).parent) in environment["LD_LIBRARY_PATH"].split(":")
        assert Path(file).name in environment["LD_PRELOAD"].split(":")


def test_kiln_alone_imports_no_array_library():
    script = "import sys, kiln; sys.exit(bool({'torch', 'numpy'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_exit_while_a_daemon_thread_is_in_a_call():
    subprocess.run([sys.executable, Path(__file__).with_name("exit_amid_calls.py")], check=True)
