"""The forward and backward pass of TRL's trainers, with TRL's own heads, Kiln's and Liger's.

The models have the shapes of Qwen2.5 0.5B and, as the teacher, 1.5B. Their weights are random.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from distillation import divergences
from harness import Case, Contender

SEQUENCES, LENGTH, VOCABULARY = 8, 1024, 151936
CLIP = 0.2


def _qwen(width: int, hidden: int, layers: int, heads: int) -> Any:
    import transformers

    config = transformers.Qwen2Config(
        vocab_size=VOCABULARY,
        hidden_size=width,
        intermediate_size=hidden,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=2,
        tie_word_embeddings=True,
        use_cache=False,
    )
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def _states(model: Any, tokens: Tensor) -> Tensor:
    states: Tensor = model.model(tokens).last_hidden_state[:, :-1]
    return states


def _liger_losses(model: Any, tokens: Tensor, old: Tensor, advantages: Tensor) -> dict[str, Any]:
    try:
        from liger_kernel.chunked_loss import LigerFusedLinearGRPOLoss
        from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss
    except ImportError:
        return {}
    weight, targets = model.lm_head.weight, tokens[:, 1:]
    sft = LigerFusedLinearCrossEntropyLoss()
    grpo = LigerFusedLinearGRPOLoss(beta=0.0, use_ref_model=False, loss_type="bnpo")
    return {
        "SFT": lambda: sft(weight, _states(model, tokens).flatten(0, 1), targets.flatten()),
        "GRPO's update": lambda: grpo(
            _states(model, tokens),
            weight,
            targets,
            torch.ones_like(targets),
            advantages,
            old_per_token_logps=old,
        )[0],
    }


def cases() -> Iterator[Case]:
    import trl

    import kiln.trl

    model = _qwen(896, 4864, 24, 14)
    with kiln.trl.enable():
        outputs = ("log_probs", "entropy", "is_top1")
        trl.trainer.utils.add_fused_lm_head(model, 1.0, outputs=outputs)
    tokens = torch.randint(VOCABULARY, (SEQUENCES, LENGTH), device="cuda")
    advantages = torch.randn(SEQUENCES, device="cuda")

    def log_probs() -> Tensor:
        found: Tensor = model(input_ids=tokens, labels=tokens, fused_lm_head=True).log_probs
        return found

    with torch.no_grad():
        old = log_probs()

    def grpo() -> Tensor:
        ratio, gains = (log_probs() - old).exp(), advantages[:, None]
        return -torch.minimum(ratio * gains, ratio.clamp(1 - CLIP, 1 + CLIP) * gains).mean()

    def step(name: str, loss: Callable[[], Tensor]) -> Contender:
        def work() -> tuple[Tensor, ...]:
            with kiln.trl.enable() if name == "Kiln" else contextlib.nullcontext():
                return torch.autograd.grad(loss(), list(model.parameters()))

        return Contender(name, work)

    shape = f"{SEQUENCES} x {LENGTH} tokens"
    ligers = _liger_losses(model, tokens, old, advantages)
    for task, loss in (("SFT", lambda: -log_probs().mean()), ("GRPO's update", grpo)):
        contenders = [step("TRL", loss), step("Kiln", loss)]
        yield Case(task, shape, contenders + ([step("Liger", ligers[task])] if ligers else []))

    teacher = _qwen(1536, 8960, 28, 12).requires_grad_(False)

    def distil(divergence: Any) -> Tensor:
        own, theirs = (_states(each, tokens).flatten(0, 1) for each in (model, teacher))
        loss: Tensor = divergence(own, model.lm_head.weight, theirs, teacher.lm_head.weight)
        return loss

    steps = {name: step(name, functools.partial(distil, f)) for name, f in divergences(0.5).items()}
    yield Case("distillation", shape, [steps.pop("TRL"), *steps.values()])
