"""A model's last linear layer, made to compute the loss in place of the logits."""

from typing import Any

from torch import Tensor, nn

from kiln.torch import linear_cross_entropy
from kiln.transformers._deferred import DeferredLogits, refuse


class LossRequest:
    """The loss's arguments and result. It is no container, so that FSDP casts nothing in it."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self.arguments = arguments
        self.loss: Tensor | None = None


class LossHead(nn.Linear):
    """The loss is computed inside the module's own call, which is when FSDP gathers its weight."""

    defers = False

    def __call__(self, input: Tensor, **keywords: Any) -> Any:
        # Before the hooks, which should run once, for the call that does the work.
        if self.defers and not keywords:
            return DeferredLogits(self, input)
        return super().__call__(input, **keywords)

    def loss(self, hidden: Tensor, arguments: dict[str, Any]) -> Tensor:
        request = LossRequest(arguments)
        loss: Tensor = self(hidden, request=request)
        # A hook that changed the output meant to change the logits. FSDP's only wrap it.
        hooks = [getattr(hook, "__module__", "") for hook in self._forward_hooks.values()]
        if not all(module.startswith("torch.distributed.") for module in hooks) and (
            loss is not request.loss or (not loss.is_inference() and loss._version > 0)
        ):
            refuse("a forward hook on its head changes the logits")
        return loss

    def forward(self, input: Tensor, request: LossRequest | None = None) -> Tensor:
        if request is None:
            return super().forward(input)
        weight = self.weight
        _check_values(weight)
        is_whole = weight.shape == (self.out_features, self.in_features)
        if _is_distributed(weight) or not is_whole:
            refuse("its head's weight is not gathered, as under tensor parallelism or ZeRO-3")
        loss: Tensor = linear_cross_entropy(
            input, weight, linear_bias=self.bias, **request.arguments
        )
        request.loss = loss
        return loss


def as_loss_head(head: nn.Module | None) -> LossHead:
    """Changes the class of `head` and nothing else, so its parameters, ties and hooks stay."""
    if isinstance(head, LossHead) and "forward" not in vars(head):
        return head
    if head is None:
        refuse("it has no output embeddings")
    kind = type(head)
    name = f"{kind.__module__}.{kind.__name__}"
    if hasattr(head, "base_layer") or hasattr(head, "modules_to_save"):
        refuse(f"its head is an adapter such as LoRA ({name})")
    if kind.forward not in (nn.Linear.forward, LossHead.forward):
        refuse(f"its head is quantised, or otherwise not a plain linear layer ({name})")
    if "forward" in vars(head):
        refuse("its head's forward is wrapped, as by offloading or a device map")
    assert isinstance(head, nn.Linear)
    _check_values(head.weight)
    # FSDP has given a sharded module a class of its own, which must stay among the bases.
    head.__class__ = LossHead if kind is nn.Linear else type(kind.__name__, (kind, LossHead), {})
    assert isinstance(head, LossHead)
    return head


def _is_distributed(weight: Tensor) -> bool:
    return type(weight) not in (Tensor, nn.Parameter) and hasattr(weight, "device_mesh")


def _check_values(weight: Tensor) -> None:
    is_ordinary = type(weight) in (Tensor, nn.Parameter) or _is_distributed(weight)
    if not (is_ordinary and weight.is_floating_point() and weight.element_size() > 1):
        refuse(f"its head's weight is quantised ({type(weight).__name__} of {weight.dtype})")
