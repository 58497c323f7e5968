"""`kiln` itself, on the arrays of other libraries."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import kiln
import reference
from reference import assert_gradient, assert_loss, exact


@pytest.fixture(params=["numpy-cpu", "jax-cpu", "torch-cpu", "cupy-cuda", "jax-cuda", "torch-cuda"])
def convert(request):
    """Turns a CPU tensor into an array of some library, on some device."""
    name, device = request.param.split("-")
    request.getfixturevalue(device)
    library = pytest.importorskip(name)
    if name == "torch":
        return lambda tensor: tensor.detach().to(device)
    if name == "jax":
        return lambda tensor: library.device_put(
            tensor.detach().numpy(), library.devices(device)[0]
        )
    return lambda tensor: library.array(tensor.detach().numpy())


def to_torch(array):
    return torch.from_dlpack(array).cpu()


def test_cross_entropy(convert):
    logits, target = reference.logits_problem("cpu")
    given = convert(logits)
    loss, gradient = kiln.cross_entropy(given, convert(target), returns=("loss", "grad_logits"))
    assert type(loss) is type(gradient) is type(given)
    expected = F.cross_entropy(doubles := exact(logits), target)
    assert_loss(to_torch(loss), expected)
    assert_gradient(to_torch(gradient), *torch.autograd.grad(expected, doubles))
    assert torch.equal(to_torch(given), logits)


def test_linear_cross_entropy(convert):
    problem = reference.linear_problem("cpu")
    names = ("loss", "grad_input", "grad_linear_weight")
    # Twice, so that results which shared a buffer would show.
    results = kiln.linear_cross_entropy(*map(convert, problem), returns=names)
    kiln.linear_cross_entropy(*map(convert, reference.linear_problem("cpu")), returns=names)
    doubles = list(map(exact, problem))
    expected = reference.linear_cross_entropy(*doubles)
    assert_loss(to_torch(results[0]), expected)
    for pair in zip(results[1:], torch.autograd.grad(expected, doubles[:2]), strict=True):
        assert_gradient(to_torch(pair[0]), pair[1])


def test_cupys_current_stream(cuda):
    cupy = pytest.importorskip("cupy")
    logits, target = reference.logits_problem("cpu")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        arrays = cupy.array(logits.detach().numpy()), cupy.array(target.numpy())
        kiln.cross_entropy(arrays[0] * 2, arrays[1]).get()
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(1 << 30)
        loss = kiln.cross_entropy(arrays[0] * 3, arrays[1])
        assert not stream.done
        assert_loss(torch.tensor(loss.get()), F.cross_entropy(3 * exact(logits), target))


@pytest.fixture
def arrays(cpu):
    return [tensor.detach().numpy() for tensor in reference.logits_problem(cpu)]


def test_callers_own_outputs_and_workspace(arrays):
    logits, target = arrays
    expected = kiln.cross_entropy(logits, target, returns=("loss", "grad_logits"))
    runtime = kiln.get_runtime()
    loss = np.full((), np.nan, np.float32)
    arguments = {"logits": logits, "target": target, "loss": loss, "grad_logits": logits}
    minimum, _ = runtime.workspace_bytes("cross_entropy", **arguments)
    with pytest.raises(kiln.ArgumentError, match=f"this call needs {minimum}"):
        runtime.call("cross_entropy", **arguments, workspace=np.empty(minimum - 1, np.uint8))
    runtime.call("cross_entropy", **arguments, workspace=np.empty(minimum, np.uint8))
    assert loss == expected[0]
    assert (logits == expected[1]).all()


def test_read_only_array_is_an_input_but_no_output(arrays):
    logits, target = arrays
    statistics = kiln.cross_entropy(logits, target, returns="statistics")
    expected = kiln.cross_entropy(logits, target, returns="grad_logits")
    logits.flags.writeable = statistics.flags.writeable = False
    with pytest.raises(kiln.ArgumentError, match="grad_logits is read-only"):
        kiln.cross_entropy(logits, target, grad_logits=logits)
    gradient = np.full_like(logits, np.nan)
    arguments = {"logits": logits, "target": target, "statistics": statistics}
    kiln.get_runtime().call("cross_entropy_backward", **arguments, grad_logits=gradient)
    np.testing.assert_allclose(gradient, expected, rtol=1e-5)


def test_array_from_before_dlpack_1(arrays):
    class Old:
        __dlpack_device__ = arrays[1].__dlpack_device__

        def __dlpack__(self, stream=None):
            return arrays[1].__dlpack__()

    assert kiln.cross_entropy(arrays[0], Old()) == kiln.cross_entropy(*arrays)


def test_call_that_has_waited_reports_bad_data(arrays):
    arrays[1][2] = -7
    with pytest.raises(kiln.BadDataError, match="target is -7 in row 2"):
        kiln.cross_entropy(*arrays)


def test_bad_arguments(arrays):
    logits, target = arrays
    with pytest.raises(TypeError, match="logits must be an array that supports DLPack, not list"):
        kiln.cross_entropy(logits.tolist(), target)
    with pytest.raises(TypeError, match="target must be an array that supports DLPack, not list"):
        kiln.cross_entropy(logits, target.tolist())
    with pytest.raises(TypeError, match="cross_entropy has no argument 'smoothing'"):
        kiln.cross_entropy(logits, target, smoothing=0.1)
    with pytest.raises(kiln.ArgumentError, match="logits has dtype fp64"):
        kiln.cross_entropy(logits.astype(float), target)
    with pytest.raises(kiln.ArgumentError, match="there is no function softmax"):
        kiln.get_runtime().call("softmax")
