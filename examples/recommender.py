"""A sequential recommender (SASRec) on packed histories: each item predicts the user's next one.

    python examples/recommender.py [--compile]

A batch is every user's items end to end, and the offsets where each history starts. Only three
steps need those: adding positions, attention and the loss. The rest is PyTorch's, on the rows.
"""

import argparse
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kiln.torch import packed

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor, attend: Attend) -> Tensor:
        query, key, value = self.qkv(x).unflatten(1, (3, self.heads, -1)).unbind(1)
        x = x + self.mix(attend(query, key, value).flatten(1))
        out: Tensor = x + self.mlp(x)
        return out


class Recommender(nn.Module):
    def __init__(self, items: int, width: int, heads: int, layers: int, longest: int) -> None:
        super().__init__()
        self.items = nn.Parameter(torch.randn(items, width) / width**0.5)
        self.positions = nn.Parameter(torch.randn(longest, width) / width**0.5)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, ids: Tensor, offsets: Tensor) -> Tensor:
        """The loss."""

        def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            return packed.attention(query, key, value, offsets, is_causal=True)

        rows = F.embedding(ids, self.items)
        x = packed.pointwise("x + positions", x=(rows, offsets), positions=self.positions)
        hidden = self.encode(x, attend)
        loss: Tensor = packed.linear_cross_entropy(hidden, offsets, self.items, ids, shift=1)
        return loss

    def encode(self, x: Tensor, attend: Attend) -> Tensor:
        for block in self.blocks:
            x = block(x, attend)
        hidden: Tensor = self.norm(x)
        return hidden


def batches(items: int, users: int, longest: int, device: str) -> Iterator[tuple[Tensor, Tensor]]:
    """Made-up histories, in which each item is followed by one of the next three."""
    while True:
        lengths = torch.randint(longest + 1, (users,))
        steps = torch.randint(1, 4, (int(lengths.sum()),))
        ids = (steps.cumsum(0) + torch.randint(items, ())) % items
        yield ids.to(device), packed.offsets_from_lengths(lengths.to(device))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()

    model = Recommender(items=32768, width=256, heads=4, layers=4, longest=200).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, fused=True)
    loss_of = torch.compile(model, fullgraph=True, dynamic=True) if options.compile else model
    for step, batch in zip(range(options.steps), batches(32768, 256, 200, "cuda"), strict=False):
        with torch.autocast("cuda", torch.bfloat16):
            loss = loss_of(*batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 20 == 0:
            print(f"step {step}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
