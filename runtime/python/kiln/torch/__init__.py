"""Kiln's operators with PyTorch's signatures, autograd, vmap and torch.compile."""

from kiln.torch import jagged, packed
from kiln.torch._chunking import LinearCrossEntropyOptions
from kiln.torch._custom import custom_operator
from kiln.torch._divergence import linear_divergence
from kiln.torch._faults import check_faults, raise_on_faults
from kiln.torch._flash_attn import flash_attn_varlen_func
from kiln.torch._losses import cross_entropy, linear_cross_entropy
from kiln.torch._modules import CrossEntropyLoss, LinearCrossEntropyLoss
from kiln.torch._normalize import (
    LayerNorm,
    LogSoftmax,
    RMSNorm,
    Softmax,
    layer_norm,
    log_softmax,
    rms_norm,
    softmax,
)
from kiln.torch._sample import linear_sample, sample

__all__ = [
    "CrossEntropyLoss",
    "LayerNorm",
    "LinearCrossEntropyLoss",
    "LinearCrossEntropyOptions",
    "LogSoftmax",
    "RMSNorm",
    "Softmax",
    "check_faults",
    "cross_entropy",
    "custom_operator",
    "flash_attn_varlen_func",
    "jagged",
    "layer_norm",
    "linear_cross_entropy",
    "linear_divergence",
    "linear_sample",
    "log_softmax",
    "packed",
    "raise_on_faults",
    "rms_norm",
    "sample",
    "softmax",
]
