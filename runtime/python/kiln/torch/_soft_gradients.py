"""Cross entropy's gradients for probability targets and for a temperature.

Few calls want them, so they follow from the rows' own outputs, with no kernel of their own.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from kiln.torch._schema import Arguments, Tensors

Rows = Callable[[Arguments, list[str]], Tensors]  # The outputs of a call.


def soft_gradients(rows_of: Rows, call: Arguments, upstream: Tensor, wanted: list[str]) -> Tensors:
    if torch.is_grad_enabled():
        raise NotImplementedError("cross_entropy has no second derivative")
    kept = ("logits", "target", "weight", "ignore_index", "label_smoothing", "softcap")
    arguments = {name: call.get(name) for name in (*kept, "temperature", "valid_classes")}
    rows = rows_of(arguments | {"reduction": "none"}, ["loss", "lse", "entropy"])
    terms = _Terms(call, upstream)
    formulas = {"target": terms.of_target, "temperature": terms.of_temperature}
    return {name: formulas[name](rows).to(call[name].device, call[name].dtype) for name in wanted}


class _Terms:
    """In the notation of docs/cross-entropy.md, with mass = sum(q)."""

    def __init__(self, call: Arguments, upstream: Tensor) -> None:
        self.call = call
        logits, target = call["logits"], call["target"]
        self.classes = call.get("valid_classes") or logits.shape[-1]
        self.smoothing = call.get("label_smoothing") or 0.0
        weight = call.get("weight")
        self.weight = logits.new_ones(self.classes) if weight is None else weight[: self.classes]
        self.weight = self.weight.float()
        if target.is_floating_point():
            self.counts = shares = torch.ones_like(target[..., 0], dtype=torch.float32)
            self.spike = (target[..., : self.classes].float() * self.weight).sum(-1)
        else:
            self.counts = (target != call["ignore_index"]).float()
            self.spike = shares = (
                self.counts * self.weight[target.clamp(0, self.classes - 1).long()]
            )
        self.of_loss = self.of_z_loss = upstream
        if call["reduction"] == "mean":
            divisor = call.get("divisor")
            self.of_loss = upstream / (shares.sum() if divisor is None else divisor)
            self.of_z_loss = upstream / (self.counts.sum() if divisor is None else divisor)

    def of_target(self, rows: Tensors) -> Tensor:
        """-(1 - label_smoothing) * weight * ln p"""
        logits: Tensor = self.call["logits"]
        z = logits[..., : self.classes].float()
        if cap := self.call.get("softcap"):
            z = torch.where(z == -torch.inf, z, cap * (z / cap).tanh())
        if (temperature := self.call.get("temperature")) is not None:
            z = z / _per_row(temperature, z)[..., None]
        factor = (self.of_loss * (1 - self.smoothing))[..., None] * self.weight
        gradient = (rows["lse"][..., None] - z) * factor
        return torch.nn.functional.pad(gradient, (0, logits.shape[-1] - self.classes))

    def of_temperature(self, rows: Tensors) -> Tensor:
        """-sum(dz * z) / temperature, where sum(p * z) = lse - entropy."""
        lse, entropy = rows["lse"], rows["entropy"]
        mass = (1 - self.smoothing) * self.spike + self.smoothing * self.weight.mean()
        total = self.of_loss * (rows["loss"] - mass * entropy)
        if z_loss := self.call.get("z_loss"):
            total = total + self.of_z_loss * 2 * z_loss * lse * (lse - entropy)
        temperature: Tensor = self.call["temperature"]
        each = torch.where(self.counts > 0, -total / _per_row(temperature, lse), 0)
        return each.sum().view(temperature.shape) if temperature.numel() == 1 else each


def _per_row(temperature: Tensor | float, like: Tensor) -> Tensor:
    values = torch.as_tensor(temperature, dtype=torch.float32, device=like.device)
    return values.view(()) if values.numel() == 1 else values
