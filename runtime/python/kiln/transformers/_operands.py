"""Reads a head, plain or with a PEFT adapter, as one linear layer."""

from typing import Any

import torch
from torch import Tensor, nn

from kiln.torch._dtensor import is_dtensor
from kiln.transformers._errors import refuse

# The input, the weight and the bias.
Operands = tuple[Tensor, Tensor, Tensor | None]


def check_head(head: Any, kind: type) -> None:
    """`kind` is its class, less Kiln's own additions."""
    name = f"{kind.__module__}.{kind.__name__}"
    if "forward" in vars(head):
        refuse("its head's forward is wrapped, as by offloading or a device map")
    if _is_copied(head):
        layers = [head.original_module, *head.modules_to_save.values()]
    elif _is_lora(head):
        layers = [head.base_layer, *head.lora_B.values()]
        if head.lora_variant or any(head.lora_bias.values()):
            refuse("its head has a variant of LoRA, such as DoRA or one with a bias")
    elif hasattr(head, "base_layer") or hasattr(head, "original_module"):
        refuse(f"its head has an adapter other than LoRA or modules_to_save ({name})")
    else:
        _check_linear(head, kind)
        return
    for layer in layers:
        check_head(layer, getattr(layer, "plain_class", type(layer)))


def linear_operands(head: Any, input: Tensor) -> Operands:
    if _is_copied(head):
        active = [] if head.disable_adapters else head.active_adapters
        is_saved = active and all(name in head.modules_to_save for name in active)
        layer = head.modules_to_save[active[0]] if is_saved else head.original_module
        return linear_operands(layer, input)
    if _is_lora(head):
        return _with_lora(head, input)
    return input, _whole_weight(head), head.bias


def _is_copied(head: nn.Module) -> bool:
    return "modules_to_save" in head._modules


def _is_lora(head: nn.Module) -> bool:
    return any(
        (kind.__module__, kind.__name__) == ("peft.tuners.lora.layer", "Linear")
        for kind in type(head).__mro__
    )


def _with_lora(head: Any, input: Tensor) -> Operands:
    """x W' + s x A' B' is one product, of [x, s x A'] and [W, B]."""
    if head.disable_adapters and head.merged:
        head.unmerge()
    _, weight, bias = linear_operands(head.base_layer, input)
    names = [name for name in head.active_adapters if name in head.lora_A]
    if head.disable_adapters or head.merged or not names:
        return input, weight, bias
    inputs, weights = [input], [weight]
    for name in names:
        down = head.lora_A[name]
        features = down(head.lora_dropout[name](input.to(down.weight.dtype)))
        inputs.append((features * head.scaling[name]).to(input.dtype))
        weights.append(_whole_weight(head.lora_B[name]).to(weight.dtype))
    if any(map(is_dtensor, weights)):
        refuse("its head has LoRA, and weights that are not gathered during the head's own call")
    return torch.cat(inputs, -1), torch.cat(weights, -1), bias


def _whole_weight(layer: nn.Linear) -> Tensor:
    if layer.weight.shape != (layer.out_features, layer.in_features):
        refuse("its head's weight is not gathered during the head's own call")
    return layer.weight


def _check_linear(layer: Any, kind: Any) -> None:
    if kind.forward is not nn.Linear.forward:
        name = f"{kind.__module__}.{kind.__name__}"
        refuse(f"its head is quantised, or otherwise not a plain linear layer ({name})")
    weight = layer.weight
    is_ordinary = type(weight) in (Tensor, nn.Parameter) or is_dtensor(weight)
    if not (is_ordinary and weight.is_floating_point() and weight.element_size() > 1):
        refuse(f"its head's weight is quantised ({type(weight).__name__} of {weight.dtype})")
