"""How many of its exponentials a linear loss keeps for its backward pass.

docs/linear-cross-entropy.md has the rule, and the layout that these sizes follow.
"""

import math

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from kiln.torch._schema import Arguments

_MIB = 1 << 20
_LINE = 128
_GRANULE = 64

# With no budget, it keeps this many rows, or this many bytes if that is more.
_AMPLE_ROWS = 8192
_AMPLE_BYTES = 1152 * _MIB

# Early gradients take blocks of this many rows, beside fp32 sums of the classifier's gradient.
_EARLY_ROWS = 4096

_SMALL_CLASSIFIER = 1 << 23  # Elements.


def can_serve(arguments: Arguments) -> bool:
    """Whether a backward call could use them. Asking for chunks is asking to keep less."""
    target = arguments["target"]
    return (
        arguments["linear_weight"].ndim == 2
        and arguments["linear_weight"].shape[0] != 0
        and arguments["input"].ndim > 0
        and (target is None or not target.is_floating_point())
        and (arguments.get("softcap") is None or arguments["label_smoothing"] is None)
        and arguments.get("filter_eps") is None
        and not arguments.get("batch_chunk_size")
        and arguments.get("chunking_method") is None
    )


def beats_early_gradients(arguments: Arguments) -> bool:
    """Early gradients need a pass to apply the upstream factor, and kept exponentials do not.

    But they must all fit in as little memory, and master weights would be rounded twice. For a
    small classifier that pass takes less time than the host needs for a backward call.
    """
    input, classifier = arguments["input"], arguments["linear_weight"]
    if not classifier.requires_grad or classifier.dtype != input.dtype:
        return False
    if not statically_known_true(classifier.numel() >= _SMALL_CLASSIFIER):
        return False
    rows = _padded_rows(input)
    if not statically_known_true(rows <= _EARLY_ROWS + 4 * input.shape[-1] // input.itemsize):
        return False
    return statically_known_true(_kept_rows(arguments) >= rows)


def allocate(arguments: Arguments) -> Tensor:
    input: Tensor = arguments["input"]
    size = _LINE + _kept_rows(arguments) * _row_bytes(arguments)
    return input.new_empty(size // 4, dtype=torch.float32)


def leave_room(arguments: Arguments) -> None:
    """They count towards the budget of both calls."""
    kept, budget = arguments.get("exponentials"), _budget(arguments)
    if kept is not None and budget is not None and kept.nbytes > _LINE:
        arguments["workspace_bytes"] = budget - kept.nbytes


def _round_up(size: int, multiple: int) -> int:
    return (size + multiple - 1) // multiple * multiple


def _padded_rows(input: Tensor) -> int:
    return _round_up(math.prod(input.shape[:-1]), _GRANULE)


def _row_bytes(arguments: Arguments) -> int:
    classes = arguments["linear_weight"].shape[0]
    entries = _round_up(classes * arguments["input"].itemsize, _LINE)
    return entries + _round_up((classes + 127) // 128 * 4, _LINE)


def _budget(arguments: Arguments) -> int | None:
    budget: int | None = arguments.get("workspace_bytes")
    return 1024 * _MIB if budget is None and arguments.get("acc_policy") == "compact" else budget


def _kept_rows(arguments: Arguments) -> int:
    rows, row_bytes = _padded_rows(arguments["input"]), _row_bytes(arguments)
    if (budget := _budget(arguments)) is None:
        most = torch.sym_max(_AMPLE_ROWS, _AMPLE_BYTES // row_bytes)
    else:
        most = torch.sym_max(0, (budget - _least_workspace(arguments, rows)) // row_bytes)
    return torch.sym_min(rows, most // _GRANULE * _GRANULE)  # type: ignore[return-value]


def _least_workspace(arguments: Arguments, rows: int) -> int:
    """With less than this beside them, either call would lose more time than they save."""
    classes, features = arguments["linear_weight"].shape
    per_feature = 4 + arguments["input"].itemsize  # An operand's copy, and its gradient's sums.
    block_classes = torch.sym_max(768, torch.sym_min(classes, 8192))
    operands = (rows + block_classes) * (_round_up(features, 128) * per_feature + 128)
    products = torch.sym_min(rows, 2048) * block_classes * 8
    for_each_class = 1024 if arguments.get("top_k") is not None else 64
    return operands + products + classes * for_each_class + _MIB // 4  # type: ignore[no-any-return]
