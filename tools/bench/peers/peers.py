"""Other implementations of the losses, by name. Those that are not installed are absent."""

import contextlib
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

Loss = Callable[..., Tensor]


def _from_logits(logits: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(logits.float(), target)


def _from_hidden(input: Tensor, weight: Tensor, target: Tensor) -> Tensor:
    return _from_logits(input @ weight.T, target)


def _compiled(loss: Loss) -> Loss:
    # Otherwise it would stop compiling after a few shapes, and run eagerly.
    torch.compiler.reset()
    return torch.compile(loss, dynamic=False, fullgraph=True)


def cross_entropy(classes: int) -> dict[str, Loss]:
    peers: dict[str, Loss] = {"eager": F.cross_entropy, "torch.compile": _compiled(_from_logits)}
    with contextlib.suppress(ImportError):
        from liger_kernel.transformers import LigerCrossEntropyLoss

        peers["Liger"] = LigerCrossEntropyLoss()
    if classes % 2 == 0:  # quack takes no odd width.
        with contextlib.suppress(ImportError):
            from quack.cross_entropy import cross_entropy as quacks

            peers["quack"] = quacks
    return peers


def linear_cross_entropy() -> dict[str, Loss]:
    peers: dict[str, Loss] = {"eager": _from_hidden, "torch.compile": _compiled(_from_hidden)}
    with contextlib.suppress(ImportError):
        from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss

        liger = LigerFusedLinearCrossEntropyLoss()
        peers["Liger"] = lambda input, weight, target: liger(weight, input, target)
    with contextlib.suppress(ImportError):
        from cut_cross_entropy import linear_cross_entropy as cut

        peers["Cut Cross-Entropy"] = lambda *operands: cut(*operands, filter_eps=None)
    return peers


def quack() -> dict[str, Loss]:
    """Its linear cross entropy, without its autotuning."""
    with contextlib.suppress(ImportError):
        from quack.linear_cross_entropy import chunked_linear_cross_entropy

        def loss(input: Tensor, weight: Tensor, target: Tensor) -> Tensor:
            # It fails if its chunk, by default 4096 rows, is square.
            chunk = 8192 if input.shape[-1] == 4096 else 4096
            result: Tensor = chunked_linear_cross_entropy(input, weight, target, chunk, tuned=False)
            return result

        return {"quack": loss}
    return {}


def filtered_linear_cross_entropy() -> dict[str, Loss]:
    with contextlib.suppress(ImportError):
        from cut_cross_entropy import linear_cross_entropy as cut

        return {"Cut Cross-Entropy, filtered": cut}
    return {}
