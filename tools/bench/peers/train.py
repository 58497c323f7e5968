"""Trains a small Llama twice from the same weights on the same text: with its own loss, and Kiln's.

A third run repeats the first with the rows of each batch reversed. That changes only the order of
sums, so it shows how far rounding alone moves the curve.
"""

import argparse
import copy
import json
import statistics
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from torch import Tensor

from kiln.transformers import use_kiln_loss

VOCABULARY = 128256
SEQUENCES = 16
LENGTH = 1024
WARM_UP_STEPS = 20


@dataclass
class Run:
    losses: list[float]
    step_ms: float
    peak_mib: float


def tokenize(text: str) -> Tensor:
    """With a byte-level BPE of the whole vocabulary's size, learnt from the text itself."""
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    pieces = [text[start : start + 50000] for start in range(0, len(text), 50000)]
    tokenizer.train_from_iterator(pieces, VOCABULARY, min_frequency=1, show_progress=False)
    return torch.cat([torch.tensor(piece.ids) for piece in tokenizer.encode_batch(pieces)])


def new_model() -> Any:
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=1024,
        intermediate_size=2816,
        num_hidden_layers=4,
        num_attention_heads=8,
        num_key_value_heads=4,
        use_cache=False,
    )
    with torch.device("cuda"):
        return transformers.LlamaForCausalLM(config).train()


def train(model: Any, batches: Tensor) -> Run:
    """fp32 weights under bf16 autocast."""
    model.cuda()
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, (0.9, 0.95), fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 0.05, total_iters=WARM_UP_STEPS)
    torch.cuda.reset_peak_memory_stats()
    losses, times = [], []
    for batch in batches.cuda():
        start = time.perf_counter()
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(input_ids=batch, labels=batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        losses.append(loss.item())
        times.append(1000 * (time.perf_counter() - start))
    return Run(losses, statistics.median(times), torch.cuda.max_memory_allocated() / 2**20)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a text file of some tens of megabytes")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--json", type=Path, help="a file for the curves")
    options = parser.parse_args()

    torch.manual_seed(0)
    tokens = tokenize(options.text.read_text(errors="replace"))
    rows = tokens[: len(tokens) // LENGTH * LENGTH].view(-1, LENGTH)
    if len(rows) < options.steps * SEQUENCES:
        sys.exit(f"the text has {len(tokens)} tokens, too few for {options.steps} steps")
    batches = rows[torch.randperm(len(rows))[: options.steps * SEQUENCES]]
    batches = batches.view(options.steps, SEQUENCES, LENGTH)
    print(f"{torch.cuda.get_device_name()}; {len(batches.unique())} distinct tokens")

    model = new_model().cpu()
    runs = {
        "PyTorch": train(copy.deepcopy(model), batches),
        "Kiln": train(use_kiln_loss(copy.deepcopy(model)), batches),
        "PyTorch, reversed": train(copy.deepcopy(model), batches.flip(1)),
    }
    for name, run in runs.items():
        gaps = [abs(a - b) for a, b in zip(run.losses, runs["PyTorch"].losses, strict=True)]
        print(
            f"{name:<18} loss {run.losses[0]:.4f} to {run.losses[-1]:.4f}; gap to PyTorch "
            f"{statistics.mean(gaps):.1e}, at most {max(gaps):.1e}; "
            f"{run.step_ms:.1f} ms a step; {run.peak_mib:.0f} MiB"
        )
    if options.json:
        options.json.write_text(json.dumps({name: asdict(run) for name, run in runs.items()}))


if __name__ == "__main__":
    main()
