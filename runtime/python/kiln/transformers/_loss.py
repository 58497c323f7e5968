"""Takes the place of transformers' ForCausalLMLoss."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from kiln._errors import ArgumentError
from kiln.torch import cross_entropy, linear_cross_entropy
from kiln.torch._dtensor import local
from kiln.torch._losses import LossExtras
from kiln.transformers._bypass import losses
from kiln.transformers._deferred import DeferredLogits
from kiln.transformers._errors import refuse

# The others say how the linear loss uses memory and computes its gradients.
_FOR_WHOLE_LOGITS = frozenset({*LossExtras.__annotations__, "label_smoothing"})


class CausalLoss:
    def __init__(self, options: dict[str, Any], logits_in_eval: bool, metrics: bool) -> None:
        self.options = options
        self.logits_in_eval = logits_in_eval
        self.metrics = Metrics() if metrics else None

    def __call__(
        self,
        logits: Tensor | DeferredLogits,
        labels: Tensor,
        vocab_size: int | None = None,
        num_items_in_batch: Tensor | int | None = None,
        ignore_index: int = -100,
        shift_labels: Tensor | None = None,
        **unused: Any,
    ) -> Tensor:
        losses.ran = True
        if shift_labels is None:
            shift_labels = nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
        rows = logits.call.hidden if isinstance(logits, DeferredLogits) else logits
        target = shift_labels.to(rows.device).reshape(rows.shape[:-1])
        arguments: dict[str, Any] = {
            "target": target,
            "ignore_index": ignore_index,
            "divisor": num_items_in_batch,
            "returns": ("loss",) if self.metrics is None else ("loss", "argmax", "entropy"),
        }

        def finish(loss: Tensor, *for_metrics: Tensor) -> Tensor:
            if self.metrics is not None:
                self.metrics.add(target, ignore_index, *map(local, for_metrics))
            return loss

        if isinstance(logits, DeferredLogits):
            arguments |= logits.loss_options() | self.options

            def fused(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
                return finish(*linear_cross_entropy(input, weight, linear_bias=bias, **arguments))

            return logits.call(kiln_loss=fused)
        if self.options.get("token_scaling"):
            refuse("token_scaling is the linear loss's, and this call has formed the logits")
        arguments |= {name: v for name, v in self.options.items() if name in _FOR_WHOLE_LOGITS}
        return finish(*cross_entropy(logits, dim=-1, **arguments))


class Metrics:
    """Sums over the tokens that count. They stay on their devices until someone asks."""

    def __init__(self) -> None:
        self.training = True  # The model sets it, so that evaluation has sums of its own.
        self._sums: dict[tuple[bool, str], Tensor] = {}

    def add(self, target: Tensor, ignore_index: int, argmax: Tensor, entropy: Tensor) -> None:
        counts = target != ignore_index
        columns = (counts, counts & (argmax == target), torch.where(counts, entropy.detach(), 0))
        sums = torch.stack([column.sum().double() for column in columns])
        key = (self.training, str(sums.device))
        self._sums[key] = self._sums[key] + sums if key in self._sums else sums

    def pop_sums(self, training: bool) -> Tensor:
        total = torch.zeros(3, dtype=torch.float64)
        for key in [key for key in self._sums if key[0] == training]:
            total += self._sums.pop(key).cpu()
        return total

    @staticmethod
    def means(sums: Tensor) -> dict[str, float]:
        tokens, correct, entropy = sums.tolist()
        return (
            {"mean_token_accuracy": correct / tokens, "entropy": entropy / tokens} if tokens else {}
        )


def language_model_of(model: Any) -> Any:
    """torch.compile, DDP and PEFT wrap the model that does the work."""
    while True:
        if "_orig_mod" in model._modules:
            model = model._orig_mod
        elif isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
            model = model.module
        else:
            return model.get_base_model() if hasattr(model, "get_base_model") else model


def loss_of(model: nn.Module) -> CausalLoss | None:
    # `loss_function` would log a warning for some models that have none.
    loss = getattr(language_model_of(model), "_loss_function", None)
    return loss if isinstance(loss, CausalLoss) else None


def pop_metrics(model: nn.Module) -> dict[str, float]:
    """The mean token accuracy and entropy since the last call, in the model's present mode.

    It waits for the GPU. The result is empty if no token has counted.
    """
    loss = loss_of(model)
    if loss is None or loss.metrics is None:
        raise ArgumentError("pop_metrics needs a model from use_kiln_loss(model, metrics=True)")
    return Metrics.means(loss.metrics.pop_sums(model.training))


def with_smoothing(options: dict[str, Any], factor: float) -> dict[str, Any]:
    """Adds a Trainer's label_smoothing_factor."""
    own = options.get("label_smoothing")
    if own and own != factor:
        raise ArgumentError(
            f"use_kiln_loss has label_smoothing={own}, but label_smoothing_factor is {factor}"
        )
    return options | {"label_smoothing": factor}


@contextlib.contextmanager
def changed(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
