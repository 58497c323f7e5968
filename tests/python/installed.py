"""Tries an installed wheel. `tools/dev wheel` runs it beside NumPy and NVIDIA's NVRTC 12 alone.

Its argument is the folder of the examples.
"""

import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np

import kiln
import tutorial

package = Path(kiln.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
assert metadata.version("kiln-jit") == kiln.__version__
assert "Tag: cp310-abi3-" in metadata.distribution("kiln-jit").read_text("WHEEL")
assert "fmt" in (kiln.get_prefix() / "share/doc/kiln/THIRD_PARTY_NOTICES").read_text()

# A C++ project builds against the package, and its program finds the library.
configure = ["cmake", "-S", sys.argv[1], "-B", "examples", "--log-level=WARNING"]
subprocess.check_call([*configure, f"-DCMAKE_PREFIX_PATH={kiln.get_prefix()}"])
subprocess.check_call(["cmake", "--build", "examples"])
assert f"{package}/lib/libkiln.so.0" in subprocess.check_output(
    ["ldd", "examples/serve"], text=True
)

# The library and the command both compile with the NVRTC of this environment.
problem = {"op": "cross_entropy", "classes": 1000, "rows": 1}
runtime = kiln.get_runtime()
runtime.prewarm(problem, archs="sm_90a")
assert runtime.counters().compiled > 0
assert f"{package.parent}/nvidia/cuda_nvrtc" in Path("/proc/self/maps").read_text()

command = Path(sys.prefix, "bin/kiln")
report = subprocess.check_output(
    [command, "prewarm", json.dumps(problem), "--arch=sm_80", "--json"]
)
assert json.loads(report)["compiled"] > 0
compilers = {entry.name.split(".")[0] for entry in Path.home().glob(".cache/kiln/*/*.kernel")}
assert compilers == {"nvrtc-12"}, compilers
assert subprocess.run([command, "run"], capture_output=True).returncode == 2

operators = kiln.Runtime()
names = [operators.register_operator(each) for each in Path(sys.argv[1], "operators").iterdir()]
operators.prewarm({"op": names}, archs="sm_90a")
assert operators.counters().compiled == 6  # Each for aligned tensors, and for any.

if os.environ.get("KILN_LLVM_PREFIX") == "none":
    print("skipped: calls on the CPU and the tutorial, which need the host target")
else:
    loss = kiln.cross_entropy(np.zeros((2, 1000), np.float32), np.array([1, 2]))
    assert abs(loss - np.log(1000)) < 1e-5

    kiln.set_runtime(operators)
    gate, up = np.random.default_rng(0).normal(size=(2, 3, 100)).astype(np.float32)
    out, _ = kiln.custom("l2_normalize", kiln.custom("swiglu", gate, up))
    expected = gate * up / (1 + np.exp(-gate.astype(np.float64)))
    np.testing.assert_allclose(out, expected / np.linalg.norm(expected, axis=1)[:, None], rtol=1e-5)

    os.environ["PATH"] = f"{command.parent}:{os.environ['PATH']}"
    tutorial.follow()

subprocess.check_call([sys.executable, Path(__file__).with_name("exit_amid_calls.py")])
