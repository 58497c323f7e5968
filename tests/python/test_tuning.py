import json

import pytest
import torch

import kiln
import kiln.torch as K

PROBLEM = {"op": "cross_entropy", "classes": 64, "rows": 4, "dtype": "fp32", "reduction": "none"}


def test_a_later_runtime_uses_the_table(device, tmp_path, capfd):
    table, seen = tmp_path / "table.json", []
    # A budget that is spent at once leaves one heat.
    results = kiln.tune(
        [{"op": "jagged_offsets"}, PROBLEM],
        device=device,
        table=table,
        budget=1e-9,
        progress=lambda *step: seen.append(step),
    )
    assert [(one.ending, one.trials) for one in results] == [("skipped", 0), ("unfinished", 8)]
    assert seen[0] == (0, 2) and seen[-1] == (1, 2)

    # Which candidate is fastest is not for a test to expect.
    content = json.loads(table.read_text())
    content["entries"][0]["config"] = content["entries"][0]["trials"][0]["config"]
    table.write_text(json.dumps(content))
    logits, target = torch.randn(4, 64, device=device), torch.arange(4, device=device)
    shared = kiln.get_runtime()
    kiln.set_runtime(kiln.Runtime(tuning=table, jit="off", log_level="info"))
    try:
        loss = K.cross_entropy(logits, target, reduction="none")
    finally:
        kiln.set_runtime(shared)
    assert "the tuned plan" in capfd.readouterr().err
    expected = torch.nn.functional.cross_entropy(logits, target, reduction="none")
    torch.testing.assert_close(loss, expected)


def test_bad_arguments():
    with pytest.raises(kiln.ArgumentError, match=r"^the manifest, line 1.*unknown field 'class'"):
        kiln.tune({"op": "cross_entropy", "class": 8})
    with pytest.raises(kiln.ArgumentError, match="shard is '3/2'"):
        kiln.tune(PROBLEM, shard=(3, 2))
    with pytest.raises(kiln.ArgumentError, match="shard is '3/2'"):
        kiln.tune(PROBLEM, shard="3/2")
    with pytest.raises(kiln.ArgumentError, match="table is empty"):
        kiln.tune(PROBLEM, table="")
