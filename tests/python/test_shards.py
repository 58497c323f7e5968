import functools
import itertools

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F

import kiln
import reference
from kiln.torch import cross_entropy, linear_cross_entropy
from processes import run_in_group
from reference import CLASSES, FEATURES, ROWS, assert_gradient, assert_loss, exact, labels, leaf

# Where each rank's columns start, and where the last end. Those from CLASSES on are padding.
EDGES = {2: [0, 19, CLASSES], 3: [0, 19, CLASSES + 2, CLASSES + 9]}


class Shard:
    def __init__(self):
        edges = EDGES[dist.get_world_size()]
        self.columns = edges[-1]
        self.start, self.stop = edges[dist.get_rank() : dist.get_rank() + 2]
        self.options = {
            "process_group": dist.group.WORLD,
            "class_start": self.start,
            "valid_classes": CLASSES,
        }

    def of(self, whole, dim, filler=torch.nan):
        rows = whole.detach().movedim(dim, 0)
        padding = rows.new_full((self.columns - CLASSES, *rows.shape[1:]), filler)
        own = torch.cat([rows, padding])[self.start : self.stop]
        return own.movedim(0, dim).contiguous().requires_grad_()

    def assert_gradient(self, part, whole, dim):
        if self.start < CLASSES:
            assert_gradient(part.grad, self.of(whole.grad, dim, 0).detach())
        else:
            assert not part.grad.any()


def check_logits(shard):
    logits, target = reference.logits_problem("cpu")
    weight = torch.rand(CLASSES) + 0.5
    whole, part = exact(logits), shard.of(logits, 1)
    expected = F.cross_entropy(whole, target, weight.double(), label_smoothing=0.1)
    loss, entropy, best, top = cross_entropy(
        part,
        target,
        weight,
        label_smoothing=0.1,
        top_k=4,
        returns=("loss", "entropy", "argmax", "top_classes"),
        **shard.options,
    )
    assert_loss(loss, expected)
    assert_loss(entropy, torch.distributions.Categorical(logits=whole).entropy())
    assert torch.equal(best, torch.where(target < 0, -1, whole.argmax(1)))
    assert torch.equal(top, whole.topk(4).indices)
    loss.backward()
    expected.backward()
    shard.assert_gradient(part, whole, 1)


def check_linear(shard, function, dtype, **options):
    input, classifier, target = reference.linear_problem("cpu", dtype)
    operands = [input, classifier, leaf("cpu", CLASSES, dtype=dtype)]
    wholes = [exact(operand) for operand in operands]
    parts = [shard.of(operand, 0) for operand in operands[1:]]
    expected = reference.linear_cross_entropy(*wholes[:2], target, wholes[2], **options)
    loss = function(input, parts[0], target, linear_bias=parts[1], **options, **shard.options)
    assert_loss(loss, expected)
    upstream = torch.randn_like(loss)
    loss.backward(upstream)
    expected.backward(upstream.double())
    assert input.grad.dtype == dtype
    assert_gradient(input.grad, wholes[0].grad)
    for part, whole in zip(parts, wholes[1:], strict=True):
        shard.assert_gradient(part, whole, 0)


def check_misplaced(shard):
    """Every rank claims the first classes, as if class_start had been forgotten."""
    options = shard.options | {"class_start": 0}
    logits, target = reference.logits_problem("cpu")
    input, classifier, _ = reference.linear_problem("cpu")
    # The second set leaves no word of a summary free.
    extras = [
        {"returns": ["loss"]},
        {"returns": ["loss", "entropy", "argmax"], "label_smoothing": 0.1},
    ]
    calls = [
        functools.partial(cross_entropy, shard.of(logits, 1).nan_to_num()),
        functools.partial(linear_cross_entropy, input, shard.of(classifier, 0).nan_to_num()),
    ]
    for call, extra in itertools.product(calls, extras):
        assert call(target, **options, **extra)[0].isnan()
        with pytest.raises(kiln.BadDataError, match=f"each of the {CLASSES} classes once"):
            kiln.torch.check_faults("cpu")


def check_all():
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True, warn_only=True)  # It poisons new tensors.
    shard = Shard()
    check_logits(shard)
    check_misplaced(shard)
    check_linear(shard, linear_cross_entropy, torch.float32, reduction="none", label_smoothing=0.1)
    check_linear(shard, linear_cross_entropy, torch.bfloat16)
    if dist.get_world_size() == 2:
        compiled = torch.compile(linear_cross_entropy, fullgraph=True, backend="aot_eager")
        check_linear(shard, compiled, torch.bfloat16)


@pytest.mark.parametrize("size", EDGES)
def test_ranks_give_the_whole_loss_and_gradients(cpu, size):
    run_in_group(check_all, size)


def test_a_shard_needs_its_group():
    call = functools.partial(
        linear_cross_entropy, leaf("cpu", ROWS, FEATURES), leaf("cpu", 5, FEATURES), labels("cpu")
    )
    with pytest.raises(kiln.ArgumentError, match="must be given together"):
        call(class_start=5, valid_classes=CLASSES)
    with pytest.raises(TypeError, match="must be a ProcessGroup, not str"):
        call(class_start=5, valid_classes=CLASSES, process_group="world")
