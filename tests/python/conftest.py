import os
import tempfile

import pytest
import torch

import kiln
from kiln._command import HAS_HOST_TARGET


def pytest_configure(config):
    # Workers and child processes inherit these, and so share the kernels of one run.
    for variable in ("KILN_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
        if variable not in os.environ:
            folder = tempfile.TemporaryDirectory()
            config.add_cleanup(folder.cleanup)
            os.environ[variable] = folder.name
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # TRL would report each trainer that is made, and nothing here needs the Hub.
    os.environ["HF_HUB_OFFLINE"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def cpu():
    if not HAS_HOST_TARGET:
        pytest.skip("this package has no host target")
    return "cpu"


@pytest.fixture
def cuda():
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return "cuda"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def poisoned():
    """Makes PyTorch fill new tensors with NaN, or with the largest integer."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def use_runtime():
    shared = kiln.get_runtime()

    def use(**options):
        kiln.set_runtime(kiln.Runtime(**options))
        return kiln.get_runtime()

    yield use
    kiln.set_runtime(shared)


@pytest.fixture
def arch(device):
    if device == "cpu":
        return "host"
    capability = "{}{}".format(*torch.cuda.get_device_capability())
    return "sm_90a" if capability == "90" else f"sm_{capability}"
