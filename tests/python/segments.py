"""Jagged tensors for tests, and their comparison with a list of segments in float64."""

import torch
import torch.nn.functional as F

from kiln.torch import check_faults

LENGTHS = [3, 0, 70, 1, 5]


def nest(device, lengths=LENGTHS, trailing=(8,), holes=True, make=torch.randn):
    """With NaN, or a bad index, in the holes."""
    lengths = torch.tensor(lengths)
    offsets = F.pad((lengths + 2 * holes).cumsum(0), (1, 0)) + holes
    values = make(int(offsets[-1]) + holes, *trailing)
    for start, end in zip(
        [0, *(offsets[:-1] + lengths)], [*offsets[:-1], len(values)], strict=True
    ):
        values[start:end] = torch.nan if values.is_floating_point() else 10**6
    values = values.to(device).requires_grad_(values.is_floating_point())
    lengths = lengths.to(device) if holes else None
    return torch.nested.nested_tensor_from_jagged(values, offsets.to(device), lengths)


def segments(nested):
    lengths = nested.offsets().diff() if nested.lengths() is None else nested.lengths()
    pairs = zip(nested.offsets().tolist(), lengths.tolist(), strict=False)
    return [nested.values().narrow(nested._ragged_idx - 1, *pair) for pair in pairs]


def holes_of(nested):
    unused = torch.ones(len(nested.values()), dtype=torch.bool)
    for start, length in zip(nested.offsets(), nested.lengths(), strict=False):
        unused[start : start + length] = False
    return nested.values().cpu()[unused]


def flat(result):
    parts = (
        result if isinstance(result, list) else segments(result) if result.is_nested else [result]
    )
    return torch.cat([part.reshape(-1) for part in parts])


def compare(ours, theirs, *inputs):
    """`theirs` takes a list of segments for each jagged input. Gradients are compared too."""

    def widen(tensor):
        return (
            tensor.detach().cpu().double().requires_grad_()
            if tensor.is_floating_point()
            else tensor.cpu()
        )

    copies = [list(map(widen, segments(x))) if x.is_nested else widen(x) for x in inputs]
    actual, expected = flat(ours(*inputs)), flat(theirs(*copies))
    check_faults(inputs[0].device)
    close = {
        "check_dtype": False,
        "check_device": False,
        "rtol": 1e-5,
        "atol": 1e-5,
        "equal_nan": True,
    }
    torch.testing.assert_close(actual, expected, **close)
    if not expected.requires_grad:
        return
    upstream = torch.randn(expected.shape) * expected.detach().isfinite()
    expected.backward(upstream.double())
    pairs = [pair for pair in zip(inputs, copies, strict=True) if pair[0].requires_grad]
    gradients = torch.autograd.grad(actual, [x for x, _ in pairs], upstream.to(actual))
    for gradient, (_, copy) in zip(gradients, pairs, strict=True):
        leaves = copy if isinstance(copy, list) else [copy]
        wanted = [torch.zeros_like(x) if x.grad is None else x.grad for x in leaves]
        torch.testing.assert_close(flat(gradient), flat(wanted), **close)
        assert not (gradient.values() if gradient.is_nested else gradient).isnan().any()


def each(function):
    return lambda xs, *rest: [function(x, *rest) for x in xs]


def leaf(device, *shape):
    return torch.randn(shape, device=device, requires_grad=True)
