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


def test_attention_is_tuned_whatever_its_captures_are_called_and_their_order(
    device, tmp_path, capfd, use_runtime
):
    score_mod = "cap * score + bias[q_idx, kv_idx] + times[head, offsets[batch] + q_idx + 500]"
    mask_mod = "kv_idx <= lengths[batch]"
    line = {
        "op": "jagged_attention",
        "dtype": "fp32",
        "head_size": 8,
        "score_mod": score_mod,
        "mask_mod": mask_mod,
        "captures": "unused:int64 times:fp32 cap:fp32 offsets:int64 lengths:int64 bias:fp32",
        "rows": 40,
        "segments": 3,
        "heads": 1,
    }
    table = tmp_path / "table.json"
    (result,) = kiln.tune(line, device=device, table=table, budget=1e-9)
    assert result.trials > 0

    content = json.loads(table.read_text())
    content["entries"][0]["config"] = content["entries"][0]["trials"][0]["config"]
    table.write_text(json.dumps(content))
    values, offsets = torch.randn(5, 8, device=device), torch.tensor([0, 5], device=device)
    x = torch.nested.nested_tensor_from_jagged(values, offsets)
    bias = torch.randn(5, 5, device=device)
    captures = {"cap": 0.5, "bias": bias, "unused": 1, "offsets": offsets, "lengths": offsets + 2}
    captures["times"] = torch.zeros(1, 505, device=device)
    use_runtime(tuning=table, jit="off", log_level="info")
    out = K.jagged.flex_attention(x, x, x, score_mod, mask_mod, captures=captures, scale=1)
    assert "the tuned plan" in capfd.readouterr().err
    wide = values.double()
    right = (0.5 * wide @ wide.T + bias)[:, :3].softmax(-1) @ wide[:3]
    torch.testing.assert_close(out.values(), right.float())


def test_bad_arguments():
    with pytest.raises(kiln.ArgumentError, match=r"^the manifest, line 1.*unknown field 'class'"):
        kiln.tune({"op": "cross_entropy", "class": 8})
    with pytest.raises(kiln.ArgumentError, match="shard is '3/2'"):
        kiln.tune(PROBLEM, shard=(3, 2))
    with pytest.raises(kiln.ArgumentError, match="shard is '3/2'"):
        kiln.tune(PROBLEM, shard="3/2")
    with pytest.raises(kiln.ArgumentError, match="table is empty"):
        kiln.tune(PROBLEM, table="")
