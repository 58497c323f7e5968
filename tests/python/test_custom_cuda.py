"""The CUDA that a user's kernel may have, and the mistakes in it that Kiln finds."""

import pytest
import torch

import kiln
from custom_cases import declaration, source, tensor

pytestmark = pytest.mark.usefixtures("poisoned")

PRIMITIVES = "#include <kiln/primitives.cuh>"


@pytest.fixture
def run(use_runtime):
    def register_and_run(x, body, before="", **members):
        use_runtime().register_operator(declaration(**members), {"kernel.cu": source(body, before)})
        return kiln.custom("probe", x)

    return register_and_run


def test_grids_and_blocks_have_three_dimensions(device, run):
    body = """
    const int block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
    const int thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    y[block * 30 + thread] = blockIdx.z * 1000 + blockIdx.y * 100 +
                             threadIdx.z * 10 + threadIdx.y;"""
    y = run(torch.ones(24 * 30, device=device), body, grid=[2, 3, 4], block=[5, 2, 3])
    z, v, _, k, j, _ = torch.meshgrid(*map(torch.arange, (4, 3, 2, 3, 2, 5)), indexing="ij")
    assert y.tolist() == (z * 1000 + v * 100 + k * 10 + j).flatten().tolist()


WARPS = """
    __shared__ alignas(16) float fixed[64];
    static __shared__ int count;
    extern __shared__ __align__(16) float sized[];
    const int i = threadIdx.x;
    if (i == 0) count = 0;
    fixed[i] = __shfl_down_sync(~0u, __ldg(x + i), 3, 8) + __shfl_up_sync(~0u, x[i], 1);
    sized[i] = __shfl_sync(~0u, x[i], 5) + __popc(__ballot_sync(~0u, x[i] > 0));
    __syncthreads();
    atomicAdd(&count, 1);
    __syncthreads();
    assert(count == n);
    y[i] = fixed[63 - i] + sized[i ^ 32] + count;"""


def test_shuffles_votes_and_shared_memory(device, run):
    x, i = torch.randn(64, device=device), torch.arange(64, device=device)
    fixed = x[torch.where(i % 8 < 5, i + 3, i)] + x[i - (i % 32 > 0).long()]
    sized = x[i // 32 * 32 + 5] + (x > 0).view(2, 32).sum(1)[i // 32]
    torch.testing.assert_close(run(x, WARPS, shared_bytes=256), fixed.flip(0) + sized[i ^ 32] + 64)


FLOAT16 = """
    const int i = threadIdx.x;
    const __nv_bfloat16 a = __float2bfloat16(x[i]);
    __half b = x[i];
    b *= __float2half(3);
    const float2 pair = __half22float2(__hadd2(__floats2half2_rn(x[i], 1), half2{b, b}));
    const nv_bfloat16 other = __shfl_xor_sync(~0u, a, 1);
    const std::int64_t one = max(a < INFINITY, 0);
    y[i] = __bfloat162float(a * other - a) + pair.x * one + 2.0f * -a;"""


def test_the_16_bit_types_round_as_pytorchs_do(device, run):
    x = torch.randn(64, device=device)
    a, b = x.bfloat16(), x.half()
    expected = (a * a.view(-1, 2).flip(1).flatten() - a).float() + (b + b * 3) - 2 * a.float()
    torch.testing.assert_close(
        run(x, FLOAT16, "#include <cuda_fp16.h>\n#include <cstdint>"), expected
    )


IDIOMS = """
    static constexpr float kA[] = {1, 2}, kB[] = {3, -INFINITY};
    const float* tables[] = {kA, kB, kA};
    const dim3 size = blockDim;
    __shared__ half2 total;
    __shared__ nv_bfloat16 ones;
    if (threadIdx.x == 0) total = __float2half2_rn(0), ones = 0.0f;
    const int positive = __syncthreads_count(x[threadIdx.x] > 0);
    atomicAdd(&total, __hfma2(half2{1, 2}, half2{1, 1}, half2{0, 0}));
    atomicAdd(&ones, 1.0f);
    static_assert(sizeof(std::sqrt(2.0f)) == 4 && M_PI > 3);
    const int all = __syncthreads_and(true) + __ldg(reinterpret_cast<const half*>(x)).bits / 65536;
    y[threadIdx.x] = tables[threadIdx.x % 3][0] + positive + total.y + ones + all + size.x;"""


def test_tables_counts_and_16_bit_atomics(device, run):
    x = torch.randn(64, device=device)
    table = torch.tensor([1, 3, 1], device=device).repeat(22)[:64]
    assert torch.equal(run(x, IDIOMS), table + (x > 0).sum() + 128.0 + 64 + 1 + 64)


def test_a_size_may_be_an_int_that_is_checked(device, use_runtime):
    kernel = source("y[threadIdx.x] = n;").replace("long long", "int")
    arguments = ["x", "y", {"int32": "n << 24"}]
    use_runtime().register_operator(declaration(arguments=arguments), {"kernel.cu": kernel})
    assert (kiln.custom("probe", torch.ones(64, device=device)) == 1 << 30).all()
    with pytest.raises(kiln.ArgumentError, match="n << 24 is 2147483648 with n=128, but must be"):
        kiln.custom("probe", torch.ones(128, device=device))


def test_a_zeroed_output_takes_atomic_sums(device, run):
    fields = [tensor("x"), tensor("y", [], use="zeroed")]
    body = "atomicAdd(y, x[blockIdx.x * 64 + threadIdx.x]);"
    x = torch.randint(9, (6400,), device=device).float()
    assert run(x, body, fields=fields, grid="n // 64") == x.sum()


CLUSTER_SUM = """
    __shared__ float own;
    const auto values = kiln::load<4>(x + (blockIdx.x * 64 + threadIdx.x) * 4);
    const auto add = [](float a, float b) { return a + b; };
    const float sum = kiln::block_reduce(values.sum(), add) + kiln::block_reduce(0.0f, add);
    if (threadIdx.x == 0) own = sum;
    kiln::cluster_sync();
    const float other = *kiln::in_block(&own, 1 - kiln::cluster_rank());
    kiln::store(y + (blockIdx.x * 64 + threadIdx.x) * 4,
                kiln::Floats<4>{other, other, other, other});
    kiln::cluster_sync();"""


def test_the_public_primitives(device, arch, run):
    if arch in ("sm_80", "sm_86", "sm_89"):
        pytest.skip("this GPU has no clusters")
    x = torch.randint(9, (4 * 256,), device=device).float()
    y = run(x, CLUSTER_SUM, PRIMITIVES, grid=4, cluster=2)
    assert torch.equal(y, x.view(2, 2, 256).sum(2).flip(1).repeat_interleave(256))


SHARED = "__shared__ float s[64]; const int i = threadIdx.x;\n"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (SHARED + "s[i] = x[i];\ny[i] = s[i ^ 32];", "race: .*kernel.cu:[45].*kernel.cu:[45]"),
        (SHARED + "s[i] = x[i]; y[i] = s[i ^ 1];", "race"),
        # The order of threads gives these the right result.
        (SHARED + "if (i == 0) s[0] = 1; __syncwarp(); y[i] = s[0];", "race: it reads"),
        (SHARED + "s[i] = 1; __syncthreads(); y[i] = s[0]; if (i == 63) s[0] = 2;", "race: it wr"),
        (SHARED + "if (i == 0) s[0] = 0; atomicAdd(s, 1);", "race: it updates"),
        (SHARED + "s[i + 1] = 1;", "out of bounds: it writes 4 bytes.*kernel.cu:4"),
        ("y[threadIdx.x] = x[threadIdx.x + 1000000000];", "out of bounds: it reads"),
        ("*reinterpret_cast<float2*>(y + 1) = {};", "misaligned access"),
        ("if (threadIdx.x < 32) __syncthreads();\nelse __syncthreads();", "divergent barrier"),
        ("y[0] = __shfl_sync(0xffff, 1, 0);", "only masks of all lanes"),
        ("y[0] = 64 / (int(x[0]) - 1);", "division is by 0.*kernel.cu:3"),
        ("y[0] = INT_MIN % -int(x[0]);", "or overflows"),
        ("assert(n == 1);", "an assertion fails, in .*kernel.cu:3"),
        ('asm("trap;");', "probe/kernel.cu:3"),
    ],
)
def test_the_host_target_finds_a_mistake(cpu, run, body, message):
    with pytest.raises(kiln.Error, match=message):
        run(torch.ones(64), body)


def test_the_host_target_finds_a_race_between_blocks(cpu, run):
    body = """
    __shared__ float own;
    kiln::cluster_sync();
    if (threadIdx.x == 0) own = 1;
    __syncthreads();
    y[threadIdx.x] = *kiln::in_block(&own, 0);
    kiln::cluster_sync();"""
    with pytest.raises(kiln.Error, match="race: .*block 0"):
        run(torch.ones(512), body, PRIMITIVES, grid=2, cluster=2)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_those_kernels_compile_for_a_gpu(target, tmp_path):
    runtime = kiln.Runtime(cache_dir=tmp_path)
    body = f"{{{CLUSTER_SUM}}} {{{WARPS}}} {{{FLOAT16}}} {{{IDIOMS}}}"
    runtime.register_operator(declaration(), {"kernel.cu": source(body, PRIMITIVES)})
    runtime.prewarm({"op": "probe"}, archs=target)
    assert runtime.counters().compiled == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (source("y[0] = z;"), r'probe/kernel.cu\(3\): error: identifier "z"'),
        (source("", '#include "bad.cuh"'), r"probe/bad.cuh\(2\)"),
        (source("", "#include <vector>"), r"kernel.cu\(1\).*vector is neither a file"),
        (source("", '#include "templates/primitives.cuh"'), "is neither a file"),
        (source("").replace("long long n", "int n"), r"operator.json\(1\): error.*narrowing"),
        (source("").replace("const float* x", "const int* x"), r"probe/operator.json\(1\)"),
    ],
)
def test_a_compile_error_points_at_the_users_line(text, message):
    runtime = kiln.Runtime()
    runtime.register_operator(declaration(), {"kernel.cu": text, "bad.cuh": "\nint int;"})
    with pytest.raises(kiln.Error, match=message) as failure:
        runtime.prewarm({"op": "probe"}, archs="sm_90a")
    assert "templates/custom" not in str(failure.value)
