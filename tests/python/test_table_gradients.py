"""An embedding table's gradient by atomics, by sorting and as a sparse tensor."""

import pytest
import torch
import torch.nn.functional as F

from kiln.torch import check_faults, jagged, packed
from packed_cases import CASES, assert_right, make_batch
from segments import leaf, nest, segments


@pytest.mark.parametrize("name", [name for name in CASES if "bag" in name or name == "embedding"])
def test_atomics(device, name):
    """Other tests run with deterministic algorithms, and so sort."""
    assert_right(*CASES[name], make_batch(device))


@pytest.mark.parametrize("mode", [None, "sum", "mean", "max"])
def test_a_sparse_gradient_has_only_the_rows_in_use(device, mode):
    ids = nest(device, trailing=(), make=lambda *shape: torch.randint(3, 9, shape))
    table = leaf(device, 1000, 8)
    exact, flat = table.detach().cpu().double().requires_grad_(), torch.cat(segments(ids)).cpu()
    if mode is None:
        ours = torch.cat(segments(jagged.embedding(ids, table, 5, sparse=True)))
        theirs = F.embedding(flat, exact, 5)
    else:
        ours = jagged.embedding_bag(ids, table, mode=mode, padding_idx=5, sparse=True)
        starts = ids.lengths().cumsum(0).cpu() - ids.lengths().cpu()
        theirs = F.embedding_bag(flat, exact, starts, mode=mode, padding_idx=5)
    upstream = torch.randn(ours.shape)
    ours.backward(upstream.to(device))
    theirs.backward(upstream.double())
    assert table.grad.coalesce().indices().tolist() == [[3, 4, 6, 7, 8]]
    torch.testing.assert_close(table.grad.to_dense().cpu(), exact.grad.float())
    torch.optim.SparseAdam([table]).step()


def test_a_sparse_gradient_breaks_the_graph_and_no_more(device):
    b = make_batch(device)
    look_up = torch.compile(
        lambda: packed.embedding(b.ids, b.offsets, b.table, sparse=True).sum(), backend="aot_eager"
    )
    look_up().backward()
    assert b.table.grad.is_sparse and b.table.grad.sum() == b.x.numel()


@pytest.mark.parametrize("mode", ["mean", "max"])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_batch_of_no_bags_gives_zeros(device, mode, sparse):
    b = make_batch(device)
    options = {"mode": mode, "sparse": sparse, "padding_idx": 3}
    packed.embedding_bag(b.ids, b.offsets[:1], b.table, **options).sum().backward()
    check_faults(device)
    assert not b.table.grad.to_dense().any()
    assert not sparse or b.table.grad.coalesce().indices().tolist() == [[3]]


def gradient(ids, table, upstream):
    offsets = torch.tensor([0, len(ids)], device=ids.device)
    return torch.autograd.grad(packed.embedding(ids, offsets, table), table, upstream)[0]


def test_a_16_bit_table_is_summed_in_fp32(device):
    table = torch.zeros(4, 8, device=device, dtype=torch.bfloat16, requires_grad=True)
    ids = torch.ones(1024, dtype=torch.int64, device=device)
    assert gradient(ids, table, table.new_ones(1024, 8))[:, 0].tolist() == [0, 1024, 0, 0]


def test_and_has_no_fp32_copy(cuda):
    table = torch.zeros(2**18, 128, device=cuda, dtype=torch.bfloat16, requires_grad=True)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    gradient(torch.arange(100, device=cuda), table, table.new_ones(100, 128))
    assert torch.cuda.max_memory_allocated() - before < 1.5 * table.nbytes


@pytest.mark.usefixtures("poisoned")
def test_deterministic_algorithms_repeat_the_bits(device):
    count = 200_000 if device == "cuda" else 5000
    ids, table = torch.randint(3, (count,), device=device), leaf(device, 3, 8)
    upstream = torch.randn(count, 8, device=device)
    first = gradient(ids, table, upstream)
    assert all(torch.equal(gradient(ids, table, upstream), first) for _ in range(3))
