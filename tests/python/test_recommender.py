"""Trains examples/recommender.py beside the same model on one history at a time, in float64."""

import copy
import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from packed_cases import attend

example = runpy.run_path(str(Path(__file__).parents[2] / "examples/recommender.py"))


def one_at_a_time(model, ids, offsets):
    losses = []
    for history in ids.split(offsets.diff().tolist()):
        hidden = model.encode(model.items[history] + model.positions[: len(history)], attend)
        losses.append(F.cross_entropy(hidden[:-1] @ model.items.T, history[1:], reduction="none"))
    return torch.cat(losses).mean()


@pytest.mark.parametrize("compiles", [False, True], ids=["eager", "compiled"])
def test_training_follows_the_reference(device, compiles):
    model = example["Recommender"](items=40, width=16, heads=2, layers=2, longest=12)
    exact = copy.deepcopy(model).double()
    model.to(device)
    loss_of = torch.compile(model, fullgraph=True, dynamic=True) if compiles else model
    optimizer = torch.optim.SGD([*model.parameters(), *exact.parameters()], lr=0.3, foreach=False)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for users in (5, 6, 7, 8):
            ids, offsets = next(example["batches"](40, users, 12, device))
            loss, expected = loss_of(ids, offsets), one_at_a_time(exact, ids.cpu(), offsets.cpu())
            torch.testing.assert_close(loss.cpu(), expected.float())
            optimizer.zero_grad()
            loss.backward()
            expected.backward()
            optimizer.step()
    for ours, theirs in zip(model.parameters(), exact.parameters(), strict=True):
        torch.testing.assert_close(ours.cpu(), theirs.float())
