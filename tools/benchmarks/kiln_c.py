"""Enough of Kiln's C API, through ctypes, to call linear cross entropy on PyTorch's tensors."""

import ctypes as c
from typing import Any

import torch

Keep = list[object]  # Python objects that C pointers refer to.

_DLPACK_TYPES = {torch.bfloat16: 4, torch.float16: 2, torch.float32: 2, torch.int64: 0}
_REDUCTIONS = ["mean", "sum", "none"]
_CUDA = 2


def _struct(**fields: Any) -> type[c.Structure]:
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


def _each(kind: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), kind)


_Tensor = _struct(
    data=c.c_void_p,
    **_each(c.c_int32, "device_type device_id ndim"),
    **_each(c.c_uint8, "code bits"),
    lanes=c.c_uint16,
    **_each(c.c_void_p, "shape strides"),
    byte_offset=c.c_uint64,
)
_Scalar = _struct(**_each(c.c_void_p, "value tensor"))
_Call = _struct(
    struct_size=c.c_size_t,
    **_each(c.c_void_p, "stream workspace"),
    workspace_bytes=c.c_size_t,
    status=c.c_void_p,
)
_Args = _struct(
    struct_size=c.c_size_t,
    **_each(c.c_void_p, "input linear_weight linear_bias target weight given_classes"),
    reduction=c.c_int,
    **_each(c.c_void_p, "ignore_index label_smoothing softcap"),
    temperature=_Scalar,
    **_each(c.c_void_p, "z_loss valid_classes"),
    divisor=_Scalar,
    shift=c.c_int64,
    **_each(c.c_bool, "token_scaling batch_invariant"),
    **_each(_Scalar, "grad_output grad_lse grad_entropy"),
    accumulate=c.c_bool,
    batch_chunk_size=c.c_int64,
    acc_policy=c.c_int,
    **_each(c.c_void_p, "acc_dtype loss grad_input grad_linear_weight grad_linear_bias lse"),
    **_each(c.c_void_p, "statistics entropy"),
)


def _describe(tensor: torch.Tensor, keep: Keep) -> int:
    shape = (c.c_int64 * tensor.ndim)(*tensor.shape)
    strides = (c.c_int64 * tensor.ndim)(*tensor.stride())
    dtype = _DLPACK_TYPES[tensor.dtype], 8 * tensor.itemsize, 1
    device = _CUDA, tensor.device.index
    view = _Tensor(
        tensor.data_ptr(), *device, tensor.ndim, *dtype, c.addressof(shape), c.addressof(strides)
    )
    keep += [shape, strides, view]
    return c.addressof(view)


class Kiln:
    """A runtime of the libkiln.so that the loader finds."""

    def __init__(self) -> None:
        self._library = c.CDLL("libkiln.so")
        self._library.kiln_last_error.restype = c.c_char_p
        self._runtime = c.c_void_p()
        self._check(self._library.kiln_runtime_create(None, c.byref(self._runtime)))

    def _check(self, status: int) -> None:
        if status != 0:
            raise RuntimeError(self._library.kiln_last_error().decode())

    def linear_cross_entropy(
        self,
        reduction: str = "mean",
        backward: bool = False,
        workspace_bytes: int = 0,
        **tensors: torch.Tensor,
    ) -> None:
        """The workspace comes from PyTorch's allocator, so that its statistics count it."""
        keep: Keep = []
        args = _Args(struct_size=c.sizeof(_Args), reduction=_REDUCTIONS.index(reduction))
        for name, tensor in tensors.items():
            address = _describe(tensor, keep)
            setattr(
                args,
                name,
                _Scalar(None, address) if isinstance(getattr(args, name), _Scalar) else address,
            )
        size = c.c_size_t(workspace_bytes)
        if not workspace_bytes:
            query = self._library.kiln_linear_cross_entropy_workspace_bytes
            self._check(query(self._runtime, c.byref(args), backward, None, c.byref(size)))
        workspace = torch.empty(size.value, dtype=torch.uint8, device="cuda")
        call = _Call(
            c.sizeof(_Call), torch.cuda.current_stream().cuda_stream, workspace.data_ptr(), size
        )
        function = getattr(self._library, "kiln_linear_cross_entropy" + "_backward" * backward)
        self._check(function(self._runtime, c.byref(args), c.byref(call)))
