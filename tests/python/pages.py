"""GPU memory with nothing mapped on either side, so that any stray access is an error."""

import contextlib
import ctypes
from ctypes import byref, c_int, c_size_t, c_uint64
from types import SimpleNamespace

import torch

PAGE = 2 << 20
PINNED = ON_DEVICE = 1
READ_WRITE = 3


@contextlib.contextmanager
def lone_page():
    """As a tensor of bytes."""
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name, *arguments):
        assert getattr(driver, name)(*arguments) == 0, name

    torch.cuda.synchronize()
    device = torch.cuda.current_device()
    size, reach, none = c_size_t(PAGE), c_size_t(3 * PAGE), c_uint64(0)
    start, handle = c_uint64(), c_uint64()
    call("cuMemAddressReserve", byref(start), reach, none, none, none)
    call("cuMemCreate", byref(handle), size, (c_int * 8)(PINNED, 0, ON_DEVICE, device), none)
    page = c_uint64(start.value + PAGE)
    call("cuMemMap", page, size, none, handle, none)
    call("cuMemSetAccess", page, size, (c_int * 3)(ON_DEVICE, device, READ_WRITE), c_size_t(1))
    interface = {"shape": (PAGE,), "typestr": "|u1", "data": (page.value, False), "version": 3}
    yield torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")
    torch.cuda.synchronize()
    call("cuMemUnmap", page, size)
    call("cuMemRelease", handle)
    call("cuMemAddressFree", start, reach)
