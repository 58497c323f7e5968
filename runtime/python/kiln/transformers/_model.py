"""A model whose calls with labels go through Kiln's loss."""

import functools
import inspect
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import nn
from transformers import PreTrainedModel
from transformers.loss.loss_utils import ForCausalLMLoss

from kiln._errors import ArgumentError
from kiln.torch import check_faults, raise_on_faults
from kiln.torch._losses import LINEAR_EXTRAS, LinearExtras, check_names, check_smoothing
from kiln.transformers._bypass import step, watch
from kiln.transformers._deferred import DeferredLogits
from kiln.transformers._errors import refuse
from kiln.transformers._head import as_loss_head
from kiln.transformers._loss import CausalLoss, language_model_of
from kiln.transformers._subclass import subclass
from kiln.transformers._trainer import extend_trainer

if TYPE_CHECKING:
    from typing_extensions import Unpack

Model = TypeVar("Model", bound=nn.Module)

# The others follow from the model and from each call.
_OPTIONS = LINEAR_EXTRAS - {
    "softcap",
    "temperature",
    "divisor",
    "shift",
    "given_classes",
    "within_classes",
    "top_k",
    "process_group",
    "class_start",
}


def use_kiln_loss(
    model: Model,
    *,
    label_smoothing: float = 0.0,
    logits_in_eval: bool = True,
    metrics: bool = False,
    **options: "Unpack[LinearExtras]",
) -> Model:
    """Makes `model(..., labels=...)` compute its loss without forming the logits, and returns it.

    The output's `logits` are then None. A call in eval mode that records no gradient keeps them,
    unless `logits_in_eval` is False. Calls without labels are unchanged. `metrics` gathers the
    token accuracy and entropy. `options` go to kiln.torch.linear_cross_entropy.
    """
    check_names("use_kiln_loss", options, _OPTIONS)
    if options.get("token_scaling") and logits_in_eval:
        raise ArgumentError("token_scaling is the linear loss's, so it needs logits_in_eval=False")
    check_smoothing(label_smoothing)
    language_model = language_model_of(model)
    if not hasattr(language_model, "loss_function"):
        refuse(f"{type(model).__name__} is not a Hugging Face model")
    is_new = not isinstance(language_model.loss_function, CausalLoss)
    if is_new:
        _check_model(language_model)
    as_loss_head(language_model.get_output_embeddings())

    if is_new:
        language_model.__class__ = subclass(_deferring, language_model.__class__)
        language_model.register_state_dict_pre_hook(_refuse_to_save_after_a_fault)
        watch(language_model)
    smoothing = {"label_smoothing": label_smoothing} if label_smoothing else {}
    language_model.loss_function = CausalLoss({**options, **smoothing}, logits_in_eval, metrics)
    return model


def _check_model(model: Any) -> None:
    if model.loss_function is not ForCausalLMLoss:
        name = getattr(model.loss_function, "__name__", type(model.loss_function).__name__)
        refuse(f"its loss function is {name}, and not that of a causal language model")
    if "labels" not in inspect.signature(model.forward).parameters:
        refuse("its forward takes no labels")
    if not _calls_loss_function(type(model)):
        refuse(f"{type(model).__name__} has a loss of its own, and never calls loss_function")
    if "forward" in vars(model):
        refuse("its forward is wrapped, as by Accelerate or TRL; call use_kiln_loss before that")


def _calls_loss_function(kind: type) -> bool:
    """Every model has the attribute, but T5, BART and other older ones pass over it."""
    own_classes = [each for each in kind.__mro__ if each not in PreTrainedModel.__mro__]
    methods = [each for own in own_classes for each in vars(own).values() if callable(each)]
    codes = [getattr(inspect.unwrap(method), "__code__", None) for method in methods]
    return any(code is not None and "loss_function" in code.co_names for code in codes)


def _refuse_to_save_after_a_fault(model: Any, *unused: Any) -> None:
    """The last step's kernels may still be running, and no later call would report in time."""
    if raise_on_faults.enabled and torch.cuda.is_initialized():
        weight = model.get_output_embeddings().weight
        check_faults(weight.device if weight.is_cuda else None)


def _deferring(base: Any) -> tuple[tuple[type, ...], dict[str, Any]]:
    """Overrides `forward`, because PEFT calls that itself and so passes over hooks."""
    extend_trainer()  # Here, so that it also serves a model that was unpickled.
    signature = inspect.signature(base.forward)
    position = list(signature.parameters).index("labels") - 1

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        labels = args[position] if position < len(args) else kwargs.get("labels")
        loss = self.loss_function
        if labels is None or not isinstance(loss, CausalLoss):
            return base.forward(self, *args, **kwargs)
        if loss.metrics is not None:
            loss.metrics.training = self.training
        # The head may have been replaced since, by resizing the vocabulary or by an adapter.
        head = as_loss_head(self.get_output_embeddings())
        head.keeps_logits_without_gradient = loss.logits_in_eval and not self.training
        head.defers = step.ends_in_kiln = True
        try:
            return _without_deferred_logits(base.forward(self, *args, **kwargs))
        finally:
            head.defers = step.ends_in_kiln = False

    # The Trainer reads the signature to learn which columns to pass. Accelerate would follow a
    # __wrapped__ to the original, and put that in this one's place.
    functools.update_wrapper(forward, base.forward)
    del vars(forward)["__wrapped__"]
    vars(forward)["__signature__"] = signature
    return (), {"forward": forward}


def _without_deferred_logits(output: Any) -> Any:
    if isinstance(output, tuple):
        return tuple(None if isinstance(part, DeferredLogits) else part for part in output)
    kept = {name: part for name, part in output.items() if not isinstance(part, DeferredLogits)}
    return type(output)(**kept)
