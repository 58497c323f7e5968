"""Random problems, and their answers from PyTorch's own operators in float64."""

import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

# Most tests share these, and so share kernels.
ROWS, FEATURES, CLASSES = 12, 16, 50

# The norm of a gradient's error over that of the gradient.
GRADIENT_ERROR = {torch.float32: 2e-6, torch.float16: 7e-4, torch.bfloat16: 4.5e-3}


def labels(device, *shape, classes=CLASSES):
    """Random classes, with some ignored."""
    target = torch.randint(classes, shape or (ROWS,), device=device)
    target.view(-1)[1::5] = -100
    return target


def leaf(device, *shape, dtype=torch.float32, scale=1.0):
    return (scale * torch.randn(shape, device=device)).to(dtype).requires_grad_()


def logits_problem(device, dtype=torch.float32):
    return leaf(device, ROWS, CLASSES, dtype=dtype, scale=2), labels(device)


def linear_problem(device, dtype=torch.float32):
    input = leaf(device, ROWS, FEATURES, dtype=dtype)
    return input, leaf(device, CLASSES, FEATURES, dtype=dtype, scale=0.5), labels(device)


def exact(value):
    """A float tensor as a float64 leaf, and anything else as it is."""
    if not (isinstance(value, torch.Tensor) and value.is_floating_point()):
        return value
    return value.detach().double().requires_grad_(value.requires_grad)


def linear_cross_entropy(input, linear_weight, target, linear_bias=None, **options):
    logits = torch.tensordot(input, linear_weight, ([-1], [-1]))
    return F.cross_entropy(logits + (0 if linear_bias is None else linear_bias), target, **options)


def assert_loss(actual, expected):
    assert actual.dtype == torch.float32
    torch.testing.assert_close(actual.double(), expected.double(), rtol=1e-5, atol=1e-5)


def assert_gradient(actual, expected, dtype=None):
    assert actual.shape == expected.shape
    error = (actual.double() - expected).norm() / expected.norm()
    assert error <= GRADIENT_ERROR[dtype or actual.dtype]


def assert_agree(ours, theirs, *args, **kwargs):
    """Compares results, and gradients under a random upstream one. `theirs` runs in float64."""
    inputs = [*args, *kwargs.values()]
    doubles = list(map(exact, inputs))
    actual = ours(*args, **kwargs)
    expected = theirs(*doubles[: len(args)], **dict(zip(kwargs, doubles[len(args) :], strict=True)))
    assert_loss(actual, expected)

    places = [i for i, value in enumerate(inputs) if getattr(value, "requires_grad", False)]
    upstream = torch.randn_like(actual)
    gradients = torch.autograd.grad(actual, [inputs[i] for i in places], upstream)
    answers = torch.autograd.grad(expected, [doubles[i] for i in places], upstream.double())
    for place, gradient, answer in zip(places, gradients, answers, strict=True):
        assert gradient.dtype == inputs[place].dtype
        assert_gradient(gradient, answer)


class Recorder(TorchDispatchMode):
    """Lists the calls of Kiln's operators."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "kiln":
            self.calls.append((op, args))
        return op(*args, **(kwargs or {}))
