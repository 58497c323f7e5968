"""Operators on PyTorch's jagged tensors, with no padding and with autograd. See docs/jagged.md."""

from kiln.torch.jagged._attention import flex_attention, scaled_dot_product_attention
from kiln.torch.jagged._embedding import embedding, embedding_bag
from kiln.torch.jagged._losses import cross_entropy, linear_cross_entropy
from kiln.torch.jagged._matmul import bmm, linear, matmul
from kiln.torch.jagged._movement import (
    cat,
    chunk,
    compact,
    from_padded,
    last_rows,
    offsets_from_lengths,
    select,
    stack,
    to_padded,
)
from kiln.torch.jagged._normalize import layer_norm, log_softmax, rms_norm, softmax
from kiln.torch.jagged._pointwise import dropout, pointwise
from kiln.torch.jagged._reduce import (
    all,
    amax,
    amin,
    any,
    argmax,
    argmin,
    max,
    mean,
    min,
    prod,
    sum,
    var,
)
from kiln.torch.jagged._subscripts import index_put, masked_select, select_segments

__all__ = [
    "all",
    "amax",
    "amin",
    "any",
    "argmax",
    "argmin",
    "bmm",
    "cat",
    "chunk",
    "compact",
    "cross_entropy",
    "dropout",
    "embedding",
    "embedding_bag",
    "flex_attention",
    "from_padded",
    "index_put",
    "last_rows",
    "layer_norm",
    "linear",
    "linear_cross_entropy",
    "log_softmax",
    "masked_select",
    "matmul",
    "max",
    "mean",
    "min",
    "offsets_from_lengths",
    "pointwise",
    "prod",
    "rms_norm",
    "scaled_dot_product_attention",
    "select",
    "select_segments",
    "softmax",
    "stack",
    "sum",
    "to_padded",
    "var",
]
