"""Users' own operators, called as their programs would."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F

import kiln
from custom_cases import EXAMPLES, declaration, source, tensor
from kiln._command import PROGRAM, environment_for_program
from kiln.torch import custom_operator
from layouts import offset, transposed
from reference import assert_gradient, exact, leaf

pytestmark = pytest.mark.usefixtures("poisoned")


@pytest.fixture
def examples(tmp_path):
    """A checkout may be open to a group, and then is not trusted."""
    folder = shutil.copytree(EXAMPLES, tmp_path / "operators")
    subprocess.check_call(["chmod", "-R", "go-w", folder])
    return folder


@pytest.fixture
def runtime(use_runtime, examples):
    return use_runtime(operator_path=examples)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_swiglu_and_its_gradients_match_the_reference(device, runtime, dtype):
    swiglu = custom_operator("swiglu")
    for lay_out in (torch.clone, offset, transposed):
        inputs = [lay_out(leaf(device, 3, 1003, dtype=dtype, scale=3)) for _ in range(2)]
        gate, up = map(exact, inputs)
        actual, expected = swiglu(inputs[0], up=inputs[1]), F.silu(gate) * up
        upstream = torch.randn(1003, device=device).to(dtype).expand(3, -1)
        assert_gradient(actual, expected)
        for pair in zip(
            torch.autograd.grad(actual, inputs, upstream),
            torch.autograd.grad(expected, (gate, up), upstream.double()),
            strict=True,
        ):
            assert_gradient(*pair)
    assert swiglu(inputs[0][:0], inputs[1][:0]).shape == (0, 1003)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((2, 3, 520), torch.bfloat16), ((77,), torch.float32)]
)
def test_the_reduction_matches_the_reference(device, runtime, shape, dtype):
    x = torch.randn(shape, device=device).to(dtype)
    for eps in ({}, {"eps": 100}):
        out, norm = custom_operator("l2_normalize")(x, **eps)
        assert_gradient(out, F.normalize(x.double(), dim=-1, **eps))
        assert_gradient(norm, x.double().norm(dim=-1))
    with pytest.raises(NotImplementedError, match="l2_normalize declares no backward"):
        custom_operator("l2_normalize")(x.requires_grad_())[1].sum().backward()


def test_it_compiles_whole_with_changing_sizes(device, runtime):
    swiglu, normalize = custom_operator("swiglu"), custom_operator("l2_normalize")

    def step(gate, up):
        return swiglu(gate, normalize(up, eps=1e-6)[0]).sum()

    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (3, 5):
        gate, up = leaf(device, rows, 40), torch.randn(rows, 40, device=device)
        with torch.compiler.set_stance("default" if rows == 3 else "fail_on_recompile"):
            (actual,) = torch.autograd.grad(compiled(gate, up), gate)
        assert torch.equal(actual, torch.autograd.grad(step(gate, up), gate)[0])


@pytest.mark.parametrize(
    "shape",
    ["n // 2 + k", "ceil_div(n, k)", "clamp(-n % 7, 1, k)", "where(k > 9, n // (k - 3), 1 << k)"]
    + ["not k or abs(k - n)", "(k < n and n != 3) + (n ^ k) ** 2", "minimum(n >> 1, ~k & 6)"],
)
def test_python_and_the_library_agree_on_a_shape(cpu, runtime, shape):
    fields = [tensor("x"), {"name": "k", "type": "int32", "default": 3}]
    fields.append(tensor("y", [shape], use="zeroed"))
    runtime.register_operator(declaration(fields=fields, grid=0), {"kernel.cu": source("")})
    names = {"ceil_div": lambda a, b: -(-a // b), "clamp": np.clip, "minimum": min, "n": 11, "k": 3}
    expected = 8 if shape.startswith("where") else eval(shape, names)
    assert kiln.custom("probe", np.ones(11, np.float32)).tolist() == [0] * expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"up": torch.ones(3, 4)}, r"swiglu: up has shape \[3, 4\], but must have shape \[4, 3\]"),
        ({"up": torch.ones(4, 3).half()}, "up has dtype fp16, but must be fp32"),
        ({"gate": torch.ones(4, 3).int()}, "gate has dtype int32, but must be fp16, bf16 or fp32"),
        ({"up": torch.ones(3, 4).T}, "but must be contiguous"),
        ({"up": None}, "up must be given"),
        ({"up": 2.0}, "up must be a dense tensor"),
        ({"gait": 1}, "unknown input 'gait'; the nearest is 'gate'"),
        ({"out": torch.ones(12)}, r"out has shape \[12\]"),
        ({"op": "swiglue"}, "unknown operator 'swiglue'; the nearest is 'swiglu'"),
    ],
)
def test_a_bad_call_is_refused(runtime, change, message):
    given = {name: torch.ones(4, 3) for name in ("gate", "up", "out")} | change
    op, out = given.pop("op", "swiglu"), given.pop("out")
    with pytest.raises(kiln.ArgumentError, match=message):
        runtime.call("custom", op=op, inputs=given, outputs={"out": out})


def test_an_output_may_not_overlap_and_a_constraint_refuses_a_call(runtime):
    runtime.register_operator(declaration(constraints="n % 2 == 0"), {"kernel.cu": source("")})
    x = torch.ones(4)
    with pytest.raises(kiln.ArgumentError, match="y overlaps x"):
        runtime.call("custom", op="probe", inputs={"x": x}, outputs={"y": x})
    with pytest.raises(kiln.ArgumentError, match="n % 2 == 0 does not hold with n=3"):
        kiln.custom("probe", x[1:])


def test_an_included_file_is_part_of_the_key(device, use_runtime, tmp_path):
    def compiled_for(header, expected):
        runtime = use_runtime(cache_dir=tmp_path)
        kernel = source("y[threadIdx.x] = kValue;", '#include "parts/a.cuh"')
        files = {"kernel.cu": kernel, "parts/a.cuh": '#include "b.cuh"', "parts/b.cuh": header}
        runtime.register_operator(declaration(), files)
        assert (custom_operator("probe")(torch.ones(64, device=device)) == expected).all()
        return runtime.counters().compiled

    one, two = "constexpr int kValue = 1;", "constexpr int kValue = 2;"
    assert [compiled_for(*each) for each in ((one, 1), (two, 2), (one, 1))] == [1, 1, 0]
    assert compiled_for(one + " // Why.", 1) == (device == "cpu")


def test_a_missing_backward_is_named_as_one(use_runtime, examples):
    use_runtime().register_operator(examples / "swiglu")
    with pytest.raises(kiln.ArgumentError, match=r"swiglu needs its backward.*'swiglu_backward'"):
        custom_operator("swiglu")


def test_a_backward_gets_the_forward_calls_scalars_and_no_others(device, runtime):
    def register(name, scalar, inputs, output, **members):
        fields = [*map(tensor, inputs), tensor(output, use="output"), scalar | {"type": "fp32"}]
        arguments = [inputs[0], output, scalar["name"]]
        kernel = source("y[threadIdx.x] = x[threadIdx.x] * n;").replace("long long", "float")
        members |= {"name": name, "kernel": "probe", "fields": fields, "arguments": arguments}
        runtime.register_operator(declaration(**members), {"kernel.cu": kernel})

    register("times", {"name": "by", "default": 3}, ["in"], "y", backward="undo")
    register("undo", {"name": "by", "default": 1}, ["grad_y"], "grad_in")
    x = leaf(device, 64)
    for given, factor in (({}, 3), ({"by": 7}, 7)):
        assert (
            torch.autograd.grad(custom_operator("times")(x, **given).sum(), x)[0] == factor
        ).all()
    register("undo", {"name": "buy", "default": 1}, ["grad_y"], "grad_in")
    with pytest.raises(kiln.ArgumentError, match="undo has the scalar buy, but .* only by"):
        custom_operator("times")


def test_registering_again_replaces_an_operator(device, runtime):
    for value in (1, 2):
        runtime.register_operator(
            declaration(), {"kernel.cu": source(f"y[threadIdx.x] = {value};")}
        )
        assert (custom_operator("probe")(torch.ones(64, device=device)) == value).all()


def test_a_recorded_call_is_tuned_prewarmed_and_served(
    device, arch, examples, use_runtime, tmp_path
):
    manifest, table, kernels = (
        tmp_path / name for name in ("calls.jsonl", "table.json", "kernels")
    )

    def check(x):
        out, _ = kiln.custom("l2_normalize", x)
        assert_gradient(kiln.custom("swiglu", out, x), F.silu(F.normalize(x.double())) * x)

    use_runtime(operator_path=examples, record=manifest)
    for rows in (1, 6, 2):
        check(torch.randn(rows, 64, device=device))
    lines = [json.loads(line) for line in manifest.read_text().splitlines()]
    assert [line.get("rows", line.get("count")) for line in lines] == [6, 384]

    results = kiln.tune(manifest, device=device, table=table, operator_path=examples)
    assert [result.trials for result in results] == [11, 3]
    assert "wrong" not in table.read_text()
    shared = os.environ["KILN_CACHE_DIR"]
    options = {"operator_path": examples, "cache_dir": kernels}
    use_runtime(**options, cache_path=shared, tuning=table).prewarm(manifest, archs=arch)
    runtime = use_runtime(**options, jit="off")
    runtime.load(manifest, device)
    for lay_out in (torch.clone, offset):
        check(lay_out(torch.randn(19, 64, device=device)))
    assert runtime.counters().misses == 0
    with pytest.raises(kiln.NotCachedError, match='"op":"l2_normalize".*"width":65'):
        check(torch.randn(1, 65, device=device))


def test_the_command_runs_it_and_reports_a_broken_neighbour(device, examples, tmp_path):
    def command(*words):
        environment = environment_for_program() | {"KILN_OPERATOR_PATH": str(examples)}
        return subprocess.run([PROGRAM, *words], env=environment, capture_output=True, text=True)

    broken = examples / "swiglu/operator.json"
    broken.write_text(broken.read_text().replace('"grid"', '"gird"'))
    refusal = command("emit", "swiglu")
    assert refusal.returncode == 2 and f"{broken}: " in refusal.stderr, refusal.stderr
    assert "the nearest is 'grid'" in refusal.stderr

    x, files = torch.randn(3, 50), (tmp_path / "in.safetensors", tmp_path / "out.safetensors")
    safetensors.torch.save_file({"x": x}, files[0])
    run = command("run", "l2_normalize", files[0], "-o", files[1], "--eps=99", "--device", device)
    assert run.returncode == 0, run.stderr
    assert_gradient(safetensors.torch.load_file(files[1])["out"], x.double() / 99)


def test_the_command_starts_without_reading_options_that_it_may_not_need(examples):
    environment = environment_for_program() | {
        "KILN_JIT": "neither",
        "KILN_OPERATOR_PATH": str(examples),
    }
    assert (
        subprocess.check_output([PROGRAM, "--version"], env=environment, text=True).strip()
        == kiln.__version__
    )


@pytest.mark.parametrize("path", ["", "swiglu", "swiglu/operator.json", "swiglu/elementwise.cuh"])
def test_a_folder_that_anyone_can_change_is_not_run(examples, use_runtime, path):
    (examples / path).chmod(0o777)
    use_runtime(operator_path=examples)
    for name in ("swiglu", "swiglu_backward")[: 1 if path.endswith("json") else 2]:
        with pytest.raises(kiln.ArgumentError, match="not trusted: anyone can write"):
            custom_operator(name)
