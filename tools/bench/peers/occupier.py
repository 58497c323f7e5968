"""A kernel that holds some multiprocessors until it is told to stop."""

import triton
import triton.language as tl
from torch import Tensor


# Triton gives annotations a meaning of its own.
@triton.jit
def _spin(stop, most_polls):  # type: ignore[no-untyped-def]
    polls = 0
    while (tl.atomic_add(stop, 0) == 0) & (polls < most_polls):
        polls += 1


def occupy(multiprocessors: int, stop: Tensor) -> None:
    """A block of 1024 threads leaves too few registers for a GEMM. It gives up after a second."""
    _spin[(multiprocessors,)](stop, 1_000_000, num_warps=32)
