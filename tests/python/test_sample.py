import pytest
import torch
import torch.nn.functional as F

import kiln
from kiln.torch import check_faults, cross_entropy, linear_cross_entropy, linear_sample, sample

CLASSES = 200


def head(device, features=24):
    hidden = torch.randn(2, 3, features, device=device, requires_grad=True)
    return hidden, torch.randn(CLASSES, features, device=device, requires_grad=True) / 2


def seeds(device):
    return torch.arange(6, device=device).view(2, 3)


@pytest.mark.parametrize("features", [24, 7])
def test_outputs_match_the_reference_with_settings_for_each_row(device, poisoned, features):
    hidden, weight = head(device, features)
    bias = torch.randn(CLASSES, device=device)
    temperature = torch.tensor([0.0, 0.5, 2.0], device=device)
    history = torch.randint(CLASSES, (2, 3, 50), device=device)
    options = {
        "temperature": temperature,
        "top_k": torch.tensor([[4], [9]], device=device),
        "penalty_classes": history,
        "penalty_factors": 1.5,
        "seed": seeds(device),
        "top_count": 9,
        "returns": ("token", "log_prob", "top_classes", "top_log_probs"),
    }
    token, log_prob, classes, log_probs = linear_sample(hidden, weight, bias, **options)

    z = F.linear(hidden.double(), weight.double(), bias.double()).detach()
    seen = z.gather(-1, history)
    z = z.scatter(-1, history, torch.where(seen > 0, seen / 1.5, seen * 1.5))
    exact = (z / temperature.where(temperature > 0, 1)[:, None]).log_softmax(-1)
    assert torch.equal(classes, exact.topk(9).indices)
    assert torch.equal(token[:, 0], classes[:, 0, 0])
    assert (token[0, :, None] == classes[0, :, :4]).any(-1).all()
    torch.testing.assert_close(log_probs, exact.topk(9).values.float())
    torch.testing.assert_close(log_prob, exact.gather(-1, token[..., None])[..., 0].float())
    assert not log_prob.requires_grad
    assert torch.equal(sample(F.linear(hidden, weight, bias), **options)[0], token)


def test_with_no_seed_rows_differ_and_follow_pytorchs_generator(device):
    logits = torch.zeros(CLASSES, device=device).expand(20, -1)
    draws = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        draws.append(sample(logits).tolist())
    assert draws[0] == draws[1] != draws[2]
    assert len(set(draws[0])) > 10
    assert sample(logits, seed=2**64 - 1).tolist() == [sample(logits[0], seed=-1).item()] * 20


def test_a_batch_invariant_log_prob_is_the_trainers(device):
    hidden, weight = (each.bfloat16() for each in head(device))
    options = {"temperature": 0.7, "batch_invariant": True}
    draw = {"seed": 3, "top_p": 0.9, "returns": ("token", "log_prob"), **options}
    token, log_prob = linear_sample(hidden[0, :1], weight, **draw)
    loss = linear_cross_entropy(hidden[0], weight, token.expand(3), reduction="none", **options)
    assert torch.equal(log_prob, -loss[:1])
    logits = F.linear(hidden[0], weight)
    token, log_prob = sample(logits[:1], **draw)
    loss = cross_entropy(logits, token.expand(3), reduction="none", **options)
    assert torch.equal(log_prob, -loss[:1])


def test_it_compiles_whole(device):
    hidden, weight = head(device)

    def step(hidden, offset):
        return linear_sample(hidden, weight, top_k=5, seed=seeds(device), seed_offset=offset)

    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    for offset in range(3):
        assert torch.equal(compiled(hidden, offset), step(hidden, offset))


@pytest.mark.parametrize("penalty", [{"penalty_factors": 0.0}, {"penalty_addends": torch.inf}])
def test_a_penalty_does_not_revive_an_excluded_class(device, penalty):
    hidden, weight = head(device)
    allowed = torch.full((2, 3, 7), -2, dtype=torch.int32, device=device)
    options = {"allowed": allowed, "seed": seeds(device)}
    expected = linear_sample(hidden, weight, **options)
    options |= penalty | {"penalty_classes": torch.zeros_like(allowed[..., :1])}
    assert torch.equal(linear_sample(hidden, weight, **options), expected)
    assert torch.equal(sample(hidden @ weight.T, **options), expected)


def test_a_shard_may_be_all_padding_and_take_neutral_settings(device, poisoned):
    hidden, weight = head(device)
    options = {"class_start": 200, "valid_classes": 190, "top_p": 1.0, "min_p": 0.0, "seed": 1}
    options["returns"] = ("token", "score", "lse")
    for token, *rest in (linear_sample(hidden, weight, **options), sample(hidden, **options)):
        assert (token == -1).all() and (torch.stack(rest) == -torch.inf).all()
    check_faults(device)


def test_no_rows_give_no_tokens(device):
    hidden, weight = head(device)
    assert linear_sample(hidden[:0], weight, top_p=0.5).shape == (0, 3)


def test_a_recorded_call_serves_any_batch_with_the_jit_off(device, arch, use_runtime, tmp_path):
    hidden, weight = head(device)
    options = {"seed": 1, "batch_invariant": True, "returns": "log_prob"}
    use_runtime(record=tmp_path / "calls.jsonl")
    expected = [linear_sample(hidden, weight, **options), sample(hidden, **options)]
    use_runtime(cache_dir=tmp_path / "kernels").prewarm(tmp_path / "calls.jsonl", archs=arch)
    runtime = use_runtime(cache_dir=tmp_path / "kernels", jit="off")
    more = hidden.repeat(7, 1, 1)
    actual = [linear_sample(more, weight, **options)[:2], sample(more, **options)[:2]]
    assert all(map(torch.equal, actual, expected))
    assert runtime.counters().misses == 0


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"top_q": 1}, TypeError, "top_q"),
        ({"returns": "loss"}, kiln.ArgumentError, "may have token"),
        ({"returns": "top_classes"}, kiln.ArgumentError, "top_count is 0"),
        ({"seed": torch.zeros(4).long()}, kiln.ArgumentError, r"seed has shape \[4\]"),
        ({"top_p": 1.5}, kiln.ArgumentError, "top_p is 1.5"),
        ({"allowed": torch.ones(3, 7, dtype=torch.bool)}, kiln.ArgumentError, "allowed"),
        ({"allowed": torch.ones(3, CLASSES).int()}, kiln.ArgumentError, "a bit for each class"),
    ],
)
def test_bad_options_are_refused(cpu, options, error, message):
    with pytest.raises(error, match=message):
        sample(torch.zeros(3, CLASSES), **options)
