import json
import shutil

import pytest

import kiln
from custom_cases import EXAMPLES, declaration, source, tensor

X, Y = tensor("x"), tensor("y", use="output")
THREADS = {"name": "threads", "value": 64, "choices": [32, 64]}


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"version": 2, "later": 1}, "version: .*a later release"),
        ({"version": None}, "version: it must be given"),
        ({"blok": 1}, "unknown member 'blok'; the nearest is 'block'"),
        ({"name": "a-b"}, "name: a name must have"),
        ({"name": "scale"}, "Kiln itself uses scale"),
        ({"kernel": "f(); g"}, "kernel: it must name a function"),
        ({"source": "main.cu"}, "source is 'main.cu', but must be a file"),
        ({"fields": [X]}, "fields: it must have an input tensor, and one whose use is output"),
        ({"fields": [X, X, Y]}, r"fields\[1\].name: the name x is taken"),
        ({"fields": [X | {"type": "bf61"}, Y]}, r"fields\[0\].type: .*the nearest is 'bf16'"),
        ({"fields": [X, Y | {"use": "out"}]}, r"fields\[1\].use: .*input, output, zeroed"),
        ({"fields": [X, Y | {"shape": ["m"]}]}, r"fields\[1\].shape\[0\]: .*the nearest is 'n'"),
        ({"fields": [X, Y | {"shape": ["...n"]}]}, "unknown leading size 'n'"),
        ({"fields": [X, Y | {"shape": ["multiprocessors"]}]}, "cannot use multiprocessors"),
        ({"fields": [X, Y, {"name": "device", "type": "int32"}]}, "the name device is taken"),
        ({"fields": [X, Y, {"name": "k", "type": "int32"}]}, "example.k: it must be given"),
        ({"fields": [X] * 17}, "fields: it has more than the limit of 16"),
        ({"types": [{"name": "t", "choices": ["fp32"]}]}, "no input has the type t"),
        ({"specialize": ["m"]}, r"specialize\[0\]: .*the nearest is 'n'"),
        ({"block": "n"}, "block: it cannot use n, unless that is in specialize"),
        ({"grid": "aligned"}, "grid: it cannot use aligned, unless"),
        ({"grid": "n / 64"}, "grid: it must use whole numbers alone"),
        ({"grid": "sum(n)"}, "grid: sum cannot be used here"),
        ({"grid": None}, "grid: it must be given"),
        ({"arguments": ["x", "why"]}, r"arguments\[1\]: unknown name 'why'"),
        ({"constants": [THREADS], "constraints": ["n < threads"]}, r"constraints\[0\]: .* use n"),
        ({"example": {"n": -1}}, "example.n: n is '-1', but must be at least 0"),
        ({"summary": "x" * 70000}, "larger than the limit of 64 KiB"),
    ],
)
def test_a_mistake_is_named(members, message):
    with pytest.raises(kiln.ArgumentError, match=message):
        kiln.Runtime().register_operator(declaration(**members), {"kernel.cu": source("")})


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"block": [64, 32]}, "at most 1024 threads"),
        ({"shared_bytes": "1 << 20"}, "shared_bytes is 1048576, but must be from 0"),
        ({"cluster": 2}, "cluster is 2, but must be from 1 to 1"),
        ({"block": "64 // (max_cluster - 1)"}, "divides by 0"),
        ({"constants": [THREADS], "constraints": "threads < 64"}, "not hold with threads=64"),
    ],
)
def test_a_plan_that_cannot_run_is_refused(members, message):
    runtime = kiln.Runtime()
    runtime.register_operator(declaration(**members), {"kernel.cu": source("")})
    with pytest.raises(kiln.Error, match=message):
        runtime.prewarm({"op": "probe"}, archs="sm_80")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them_give_the_same_kernels(tmp_path, encoding):
    folder = shutil.copytree(EXAMPLES / "swiglu", tmp_path / "elsewhere")
    for file in folder.iterdir():
        file.write_text(file.read_text(), encoding, newline="\r\n")
    for place in (EXAMPLES / "swiglu", folder):
        runtime = kiln.Runtime()
        assert runtime.register_operator(place) == "swiglu"
        runtime.prewarm({"op": "swiglu"}, archs="sm_90a")
    assert runtime.counters().compiled == 0


def test_text_that_is_no_json_is_refused_with_its_file(tmp_path):
    (tmp_path / "operator.json").write_text(json.dumps(declaration())[:-1])
    with pytest.raises(kiln.ArgumentError, match=f"{tmp_path}/operator.json: .*line 1"):
        kiln.Runtime().register_operator(tmp_path)
