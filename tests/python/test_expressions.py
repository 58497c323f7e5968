"""The expression language against PyTorch at the edges of floats, and against Python itself."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

import kiln
from kiln.torch import jagged

pytestmark = pytest.mark.usefixtures("poisoned")

SIZES = [0, 1e-30, 1e-4, 0.5, 1, 2, 3, 6, 20, 21, 100, 1e4, 1e8, 1e20, 3e38, math.inf]
EDGES = [math.nan, *(sign * size for size in SIZES for sign in (1.0, -1.0))]


def same_name(*names):
    return {f"{name}(a)": getattr(torch, name, None) or getattr(F, name) for name in names}


class NextAfter(torch.autograd.Function):
    """PyTorch 2.11 has no derivative of it. This is that of later versions."""

    @staticmethod
    def forward(context, a, b):
        context.save_for_backward(a != b)
        return torch.nextafter(a, b)

    @staticmethod
    def backward(context, upstream):
        return upstream * context.saved_tensors[0], torch.zeros_like(upstream)


UNARY = {
    **same_name("abs", "sign", "floor", "ceil", "trunc", "round", "isnan", "isinf", "isfinite"),
    **same_name("sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    **same_name("erf", "erfc", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh"),
    **same_name("tanh", "asinh", "acosh", "atanh"),
    **same_name("relu", "gelu", "sigmoid", "silu", "softplus", "hardsigmoid"),
    "gelu_tanh(a)": lambda a: F.gelu(a, approximate="tanh"),
    "leaky_relu(a, 0.25)": lambda a: F.leaky_relu(a, 0.25),
    "elu(a, 2)": lambda a: F.elu(a, 2.0),
    "hardtanh(a, -1, 2)": lambda a: F.hardtanh(a, -1, 2),
    "hardshrink(a, 0.5)": lambda a: F.hardshrink(a, 0.5),
    "softshrink(a, 0.5)": lambda a: F.softshrink(a, 0.5),
    "mantissa(a)": lambda a: torch.frexp(a).mantissa,
    "exponent(a)": lambda a: torch.frexp(a).exponent,
    "fp16(a)": lambda a: a + (a.half() - a).detach().nan_to_num(0, math.inf, -math.inf),
    "bf16(a)": lambda a: a + (a.bfloat16() - a).detach().nan_to_num(0, math.inf, -math.inf),
    "bool(a)": torch.Tensor.bool,
    "-a": torch.neg,
    "a ** 2": lambda a: a**2,
    "a ** 3": lambda a: a**3,
    "a ** -1": lambda a: a**-1,
    "a ** 0": lambda a: a**0,
    "2 ** a": lambda a: 2**a,
}
BINARY = {
    "a + b": torch.add,
    "a - b": torch.sub,
    "a * b": torch.mul,
    "a / b": torch.div,
    "a // b": lambda a, b: torch.div(a, b, rounding_mode="floor"),
    "a % b": torch.remainder,
    "a ** b": torch.pow,
    "a < b": torch.lt,
    "a <= b": torch.le,
    "a > b": torch.gt,
    "a >= b": torch.ge,
    "a == b": torch.eq,
    "a != b": torch.ne,
    **{
        f"{name}(a, b)": getattr(torch, name)
        for name in ("maximum", "minimum", "fmod", "copysign", "hypot", "atan2")
    },
    "nextafter(a, b)": NextAfter.apply,
}
TERNARY = {
    "clamp(a, b, c)": torch.clamp,
    "lerp(a, b, c)": torch.lerp,
    "where(a, b, c)": lambda a, b, c: torch.where(a != 0, b, c),
}


def evaluate(texts, inputs, dtype=torch.float32):
    """Each text's value, in as few kernels as the limit on operands allows."""
    like = next(iter(inputs.values()))
    room = 16 - len(inputs)
    results = []
    for first in range(0, len(texts), room):
        named = {f"out{n}": text for n, text in enumerate(texts[first : first + room])}
        outputs = {name: torch.empty_like(like, dtype=dtype) for name in named}
        expression = ";".join(f"{name} = {text}" for name, text in named.items())
        kiln.get_runtime().call(
            "jagged_evaluate", expression=expression, inputs=inputs, outputs=outputs
        )
        results += [output.cpu() for output in outputs.values()]
    return results


def in_pytorch(function, columns, dtype):
    """The value, and its derivative by each operand."""
    leaves = [column.to(dtype, copy=True).requires_grad_() for column in columns]
    value = function(*leaves)
    if not value.requires_grad:
        return [value, *map(torch.zeros_like, leaves)]
    return [value.detach(), *torch.autograd.grad(value.sum(), leaves, materialize_grads=True)]


def agrees(actual, expected):
    return torch.isclose(actual, expected.float(), rtol=2e-5, atol=2e-37, equal_nan=True)


def is_unsettled(text, columns):
    """Where PyTorch's own derivative depends on its version or on the device."""
    has_nan = columns.isnan().any(0)
    if text.startswith("derivative(clamp"):
        return has_nan | (columns == columns.roll(1, 0)).any(0)
    return has_nan & any(f"derivative({name}" in text for name in ("hardt", "hardsh", "softsh"))


@pytest.mark.parametrize("functions", [UNARY, BINARY, TERNARY], ids=["unary", "binary", "ternary"])
def test_functions_and_derivatives_are_pytorchs_at_the_edges(device, functions):
    names = "abc"[: [UNARY, BINARY, TERNARY].index(functions) + 1]
    columns = torch.tensor(list(itertools.product(EDGES, repeat=len(names)))).T.contiguous()
    texts = [t for f in functions for t in (f, *(f"derivative({f}, {name})" for name in names))]
    results = evaluate(texts, dict(zip(names, columns.to(device), strict=True)))
    # Where fp32 overflows on the way, PyTorch's two answers differ, and either will do.
    wide, narrow = (
        [part for function in functions.values() for part in in_pytorch(function, columns, dtype)]
        for dtype in (torch.float64, torch.float32)
    )
    faults = []
    for text, actual, exact, rounded in zip(texts, results, wide, narrow, strict=True):
        is_right = agrees(actual, exact) | agrees(actual, rounded) | is_unsettled(text, columns)
        faults += [
            f"{text} at {columns[:, i].tolist()} is {actual[i]}, not {exact[i]}"
            for i in (~is_right).nonzero().flatten()[:3]
        ]
    assert not faults, "\n".join(faults)


def test_clamp_passes_the_gradient_at_its_bounds(device):
    (slope,) = evaluate(["derivative(clamp(a, -1, 1), a)"], {"a": torch.arange(-2.0, 3).to(device)})
    assert slope.tolist() == [0, 1, 1, 1, 0]


def test_a_branch_that_is_not_taken_gets_nothing_from_an_infinite_gradient(device):
    values = torch.tensor([-1.0, 4.0], device=device, requires_grad=True)
    x = torch.nested.nested_tensor_from_jagged(values, torch.tensor([0, 2], device=device))
    jagged.pointwise("relu(x)", x=x).values().sqrt().sum().backward()
    assert values.grad.tolist() == [0, 0.25]


ALONG_ROWS = {
    name: (
        lambda x, name=name: getattr(jagged, name)(x, 1),
        lambda x, name=name: getattr(torch, name)(x, 1),
    )
    for name in (
        "sum",
        "mean",
        "var",
        "prod",
        "amax",
        "amin",
        "argmax",
        "argmin",
        "any",
        "all",
        "softmax",
        "log_softmax",
    )
} | {
    "layer_norm": (lambda x: jagged.layer_norm(x, [2]), lambda x: F.layer_norm(x, [2])),
    "rms_norm": (
        lambda x: jagged.rms_norm(x, [2], eps=1e-6),
        lambda x: F.rms_norm(x, [2], eps=1e-6),
    ),
}


@pytest.mark.parametrize("name", ALONG_ROWS)
def test_reductions_and_their_gradients_are_pytorchs_at_the_edges(device, name):
    # Past this a layer norm's variance overflows, and PyTorch's answer depends on the device.
    large = 1e18 if name == "layer_norm" else 3e38
    edges = [0, 1, -3, 1e4, large, -large, math.inf, -math.inf, math.nan]
    rows = torch.tensor(list(itertools.product(edges, repeat=2)))

    def results(function, x):
        y = function(x.requires_grad_())
        if not y.requires_grad:
            return [y.cpu()]
        upstream = torch.tensor([1.0, 0.5]) if y.dim() == 2 else torch.tensor(1.0)
        return [y.detach().cpu(), torch.autograd.grad(y, x, upstream.to(y).expand_as(y))[0].cpu()]

    ours, theirs = ALONG_ROWS[name]
    actual = results(ours, rows.to(device, copy=True))
    # A row at a time, as PyTorch picks one formula for all the rows of a product's gradient.
    wide, narrow = (
        map(
            torch.cat,
            zip(*(results(theirs, row[None].to(t, copy=True)) for row in rows), strict=True),
        )
        for t in (torch.float64, torch.float32)
    )
    for found, exact, rounded in zip(actual, wide, narrow, strict=True):
        is_right = sum(
            torch.isclose(found.float(), each.float(), rtol=2e-5, atol=1e-6, equal_nan=True)
            for each in (exact, rounded)
        )
        wrong = (is_right == 0).reshape(len(rows), -1).any(1).nonzero().flatten()
        assert not len(wrong), [
            (rows[i].tolist(), found[i].tolist(), exact[i].tolist()) for i in wrong
        ]


@pytest.mark.parametrize("shape", [(768,), (24, 33), (5000,)])
def test_a_norm_of_equal_elements_is_zero(device, shape):
    x = torch.tensor([1000.1, -3e7, 1e-3], device=device).view(3, *[1] * len(shape))
    assert not jagged.layer_norm(x.expand(3, *shape).contiguous(), shape).any()


@pytest.mark.parametrize("count", [2, 3, 8, 65, 5000])
def test_a_variance_that_overflows_is_infinite(device, count):
    x = torch.tensor([[3e38, -3e38], [-3e38, 3e38]], device=device).repeat(1, count)[:, :count]
    for variances in (jagged.var(x.contiguous(), 1), jagged.var(x.T.contiguous(), 0)):
        assert variances.tolist() == [math.inf, math.inf]


def test_a_mean_beside_a_variance_keeps_its_infinity(device):
    x = torch.tensor([[math.inf, 1.0], [2.0, 4.0]], device=device)
    outputs = {"m": x.new_empty(2), "v": x.new_empty(2)}
    kiln.get_runtime().call(
        "jagged_evaluate",
        expression="m = mean(x); v = var(x, 0)",
        inputs={"x": x},
        dims=(1,),
        outputs=outputs,
    )
    assert outputs["m"].tolist() == [math.inf, 3]


PYTHON = [
    "a * 10 ** -3",
    "2 ** -(abs(b) + 1)",
    "a ** b",
    "-a ** 2 + 2 ** 3 ** 2",
    "1000 * 10 ** b // 7",
    "(2 ** b + a) % 3",
    "2 ** b > 0",
    "not 2 ** b",
    "abs(a ** b) - round(3 * 2 ** b)",
    "int(96 * 2 ** b)",
    "(a ** b) ** 2",
    "a // 2 + a % -3",
    "b and a",
    "b or a",
    "b and a / 2 or 7",
    "(a > 0) + (b > 0) - (not b)",
    "a & 6 | 1 << 3 ^ ~b",
]


def test_operators_are_pythons(device):
    pairs = list(itertools.product([-3, -1, 1, 2, 5], [-2, -1, 0, 1, 3]))
    a, b = torch.tensor(pairs, device=device).T.contiguous()
    for text, actual in zip(PYTHON, evaluate(PYTHON, {"a": a, "b": b}), strict=True):
        expected = [float(eval(text, {"a": a, "b": b})) for a, b in pairs]
        assert actual.tolist() == pytest.approx(expected, rel=1e-6), text


def test_a_power_of_integers_is_exact_unless_its_exponent_is_negative(device):
    exponents = {"n": torch.tensor([39, 0, -1], device=device)}
    powers, scaled = evaluate(["3 ** n", "6 * 2 ** n"], exponents, torch.int64)
    assert powers.tolist() == [3**39, 1, 0] and scaled.tolist() == [6 * 2**39, 6, 3]


@pytest.mark.parametrize(
    "text",
    [
        "a < a < a",
        "a if a else 1",
        "+a",
        "a @ a",
        "a is a",
        "0x10",
        "1_000",
        "1j",
        "1e99",
        "sum(2 ** a)",
        "a * -10 ** 19",
        "a / 2 ** (62 + 1)",
        "(2 ** 40) ** 2 * 1.0",
    ],
)
def test_python_that_the_language_lacks_is_refused(device, text):
    with pytest.raises(kiln.ArgumentError, match="the expression, at character"):
        evaluate([text], {"a": torch.arange(3, device=device)})
