import functools
import inspect
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor, nn
from transformers.loss.loss_utils import ForCausalLMLoss

from kiln._errors import ArgumentError
from kiln.torch import check_faults, cross_entropy, raise_on_faults
from kiln.torch._losses import LINEAR_EXTRAS, LinearExtras, LossExtras, check_names
from kiln.transformers._deferred import DeferredLogits, refuse
from kiln.transformers._head import as_loss_head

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
    "top_k",
    "process_group",
    "class_start",
}


def use_kiln_loss(
    model: Model, *, logits_in_eval: bool = True, **options: "Unpack[LinearExtras]"
) -> Model:
    """Makes `model(..., labels=...)` compute its loss without forming the logits, and returns it.

    The output's `logits` are then None. In eval mode they are kept, for metrics, unless
    `logits_in_eval` is False. Calls without labels are unchanged. `options` go to
    kiln.torch.linear_cross_entropy.
    """
    check_names("use_kiln_loss", options, _OPTIONS)
    if options.get("token_scaling") and logits_in_eval:
        raise ArgumentError("token_scaling is the linear loss's, so it needs logits_in_eval=False")
    # torch.compile and PEFT wrap the model that does the work.
    language_model: Any = getattr(model, "_orig_mod", model)
    if hasattr(language_model, "get_base_model"):
        language_model = language_model.get_base_model()
    if not hasattr(language_model, "loss_function"):
        refuse(f"{type(model).__name__} is not a Hugging Face model")
    current = language_model.loss_function
    if not (current is ForCausalLMLoss or isinstance(current, _CausalLoss)):
        name = getattr(current, "__name__", type(current).__name__)
        refuse(f"its loss function is {name}, and not that of a causal language model")
    is_new = current is ForCausalLMLoss
    if "labels" not in inspect.signature(language_model.forward).parameters:
        refuse("its forward takes no labels")
    if is_new and "forward" in vars(language_model):
        refuse("its forward is wrapped, as by Accelerate; call use_kiln_loss before that")
    as_loss_head(language_model.get_output_embeddings())

    if is_new:
        language_model.__class__ = _deferring(language_model.__class__)
        language_model.register_state_dict_pre_hook(_refuse_to_save_after_a_fault)
    language_model.loss_function = _CausalLoss(dict(options), logits_in_eval)
    return model


def _refuse_to_save_after_a_fault(model: Any, *unused: Any) -> None:
    """The last step's kernels may still be running, and no later call would report in time."""
    if raise_on_faults.enabled and torch.cuda.is_initialized():
        weight = model.get_output_embeddings().weight
        check_faults(weight.device if weight.is_cuda else None)


class _CausalLoss:
    """Takes the place of transformers' ForCausalLMLoss."""

    def __init__(self, options: dict[str, Any], logits_in_eval: bool) -> None:
        self.options = options
        self.logits_in_eval = logits_in_eval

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
        if shift_labels is None:
            shift_labels = nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
        rows = logits.hidden if isinstance(logits, DeferredLogits) else logits
        common: dict[str, Any] = {
            "target": shift_labels.to(rows.device).reshape(rows.shape[:-1]),
            "ignore_index": ignore_index,
            "divisor": num_items_in_batch,
        }
        if isinstance(logits, DeferredLogits):
            arguments = common | logits.loss_options() | self.options
            return as_loss_head(logits.head).loss(rows, arguments)
        common |= {k: v for k, v in self.options.items() if k in LossExtras.__annotations__}
        loss: Tensor = cross_entropy(logits, dim=-1, **common)
        return loss


@functools.cache
def _deferring(base: Any) -> type:
    """A class like `base` whose head forms no logits when there are labels.

    PEFT calls `forward` itself, which passes over hooks, and DataParallel copies an instance's
    attributes, which would leave a wrapper bound to the original.
    """
    position = list(inspect.signature(base.forward).parameters).index("labels") - 1

    # The Trainer reads the signature to learn which columns to pass.
    @functools.wraps(base.forward)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        labels = args[position] if position < len(args) else kwargs.get("labels")
        loss = self.loss_function
        is_ours = labels is not None and isinstance(loss, _CausalLoss)
        if not is_ours or (loss.logits_in_eval and not self.training):
            return base.forward(self, *args, **kwargs)
        # The head may have been replaced since, by resizing the vocabulary or by an adapter.
        head = as_loss_head(self.get_output_embeddings())
        head.defers = True
        try:
            return _without_logits(base.forward(self, *args, **kwargs))
        finally:
            head.defers = False

    def reduce(self: Any, protocol: int) -> Any:
        return _new_deferring, (base,), self.__getstate__()

    members = {"forward": forward, "__reduce_ex__": reduce, "__module__": base.__module__}
    return type(base.__name__, (base,), members)


def _new_deferring(base: type) -> object:
    return object.__new__(_deferring(base))


def _without_logits(output: Any) -> Any:
    if isinstance(output, tuple):
        return tuple(None if isinstance(part, DeferredLogits) else part for part in output)
    kept = {name: part for name, part in output.items() if not isinstance(part, DeferredLogits)}
    return type(output)(**kept)
