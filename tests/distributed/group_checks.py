"""Subgroups, exchanges that run in the background, and the rarer collectives. Each rank of three runs every check."""

import copy

import numpy as np
import pytest

import minitorch_backends as mt
from minitorch_backends import distributed as dist
from minitorch_backends import nn
from tests.distributed.checks import DDP, assert_close, assert_same_gradients, data, descend, gathered, mlp, pair

CHECKS = []


def check(function):
    CHECKS.append(function)
    return function


@check
def rooted_collectives(rank, size):
    dist.reduce(total := mt.tensor([rank + 1]), 1, dist.ReduceOp.BXOR)
    assert total.item() == [1, 0, 3][rank]
    outputs = [mt.zeros(2, dtype=mt.complex64) for _ in range(size)]
    dist.gather(mt.full((2,), rank * 1j), outputs if rank == 2 else None, dst=2)
    assert mt.stack(outputs)[:, 0].tolist() == ([0, 1j, 2j] if rank == 2 else [0] * 3)
    dist.scatter(mine := mt.empty((), dtype=mt.bfloat16), list(mt.arange(3).bfloat16() + 5) if rank == 0 else None)
    assert mine.item() == rank + 5
    dist.broadcast_object_list(objects := [rank, {"a": [rank] * rank}], src=2)
    dist.gather_object("x" * rank, texts := [None] * size if rank == 1 else None, dst=1)
    dist.scatter_object_list(taken := [0], [None, "b", mt.ones(1)] if rank == 0 else None)
    assert objects == [2, {"a": [2, 2]}] and texts == (["", "x", "xx"] if rank == 1 else None)
    assert taken == [[None, "b", 1][rank]]


@check
def collectives_on_parts(rank, size):
    rows = mt.arange(6.0).view(3, 2) + 10 * rank
    dist.reduce_scatter(part := mt.empty(2), list(rows))
    dist.reduce_scatter_tensor(mean := mt.empty(1, 2), rows, dist.ReduceOp.AVG)
    assert part.tolist() == [30 + 6 * rank, 33 + 6 * rank] == (3 * mean[0]).tolist()
    dist.all_gather_into_tensor(whole := mt.empty(3, 2), rows[0])
    assert whole.tolist() == [[0, 1], [10, 11], [20, 21]]
    dist.all_to_all_single(whole, rows)
    assert whole[:, 0].tolist() == [2 * rank + 10 * other for other in range(size)]
    dist.all_to_all_single(uneven := mt.empty(3 * rank), mt.arange(3.0) + 10 * rank, [rank] * 3, [0, 1, 2])
    assert uneven.tolist() == [[], [0, 10, 20], [1, 2, 11, 12, 21, 22]][rank]
    with pytest.raises(RuntimeError, match="outputs of rank 1 differ"):
        dist.all_to_all([mt.empty(1 + (rank == 1))] * size, [mt.ones(1)] * size)


@check
def messages_between_two_ranks(rank, size):
    after, before, big = (rank + 1) % size, (rank - 1) % size, mt.empty(300_000)
    calls = [dist.P2POp(dist.isend, mt.full_like(big, rank), after), dist.P2POp(dist.irecv, big, before)]
    assert all(work.wait() for work in dist.batch_isend_irecv(calls)) and (big == before).all()
    dist.barrier()
    if rank == 0:
        assert dist.recv(value := mt.empty(1), tag=5) == 2 and value.item() == 8
        assert dist.recv_object_list(objects := [None], 1) == 1 and objects == ["hello"]
        with pytest.raises(RuntimeError, match="expected 2 of float32, but rank 1 sent 2 of int32"):
            dist.recv(mt.empty(2), 1)
    elif rank == 1:
        dist.send_object_list(["hello"], 0)
        dist.send(mt.ones(2, dtype=mt.int32), 0)
    else:
        dist.send(mt.tensor([8.0]), 0, tag=5)


@check
def work_goes_on_while_a_rank_waits_for_something_else(rank, size):
    total, copied, token = mt.tensor([rank + 1.0]), mt.tensor([rank]), mt.zeros(1)
    if rank == 1:
        dist.recv(token, 0)  # so rank 0 must get past both calls before rank 1 has made either
    works = [dist.all_reduce(total, async_op=True), dist.broadcast(copied, 2, async_op=True)]
    if rank == 0:
        assert not works[0].is_completed()
        dist.send(token, 1)
    assert works[1].wait() and works[0].is_completed() and (total.item(), copied.item()) == (6, 2)
    dist.all_reduce(total, async_op=True)
    assert gathered(rank) == [0, 1, 2] and total.item() == 18
    with pytest.raises(RuntimeError, match="is in this call"):
        dist.all_reduce(mt.ones(1 + rank), async_op=True).wait()


@check
def subgroups(rank, size):
    ends = dist.new_group([2, 0], backend="nccl")
    assert (dist.get_rank(ends), dist.get_world_size(ends)) == [(0, 2), (-1, -1), (1, 2)][rank]
    if rank == 1:
        with pytest.warns(UserWarning, match="not in the group"):
            assert dist.all_reduce(mt.ones(1), group=ends) is None
    else:
        dist.all_reduce(total := mt.tensor([rank + 1]), group=ends)
        dist.broadcast(last := mt.tensor([rank]), 2, ends)
        assert (total.item(), last.item(), dist.get_global_rank(ends, 1), dist.get_group_rank(ends, 2)) == (4, 2, 2, 1)
        with pytest.raises(ValueError, match=r"rank of the group \[0, 2\]"):
            dist.broadcast(last, 1, ends)
        wrapped, single = pair(process_group=ends, static_graph=True, gradient_as_bucket_view=True)
        x, y = data(8)
        descend(wrapped, [(x[rank // 2 :: 2], y[rank // 2 :: 2])] * 2)
        descend(single, [(x, y)] * 2)
        assert_close(wrapped, single)
    own, groups = dist.new_subgroups(1)
    assert dist.get_process_group_ranks(own) == [rank] and groups[rank] is own
    dist.destroy_process_group(own)
    with pytest.raises(ValueError, match="expected a group"):
        dist.barrier(own)
    with pytest.raises(RuntimeError, match="new_group of"):
        dist.new_group([rank])


@check
def synchronised_norms_match_one_batch(rank, size):
    def make():
        return nn.Sequential(
            nn.Conv1d(2, 3, 1), nn.BatchNorm1d(3), nn.Tanh(), nn.BatchNorm1d(3, momentum=None)
        ).double()

    mt.manual_seed(0)
    single = make()
    wrapped = DDP(copy.deepcopy(nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(single), dist.group.WORLD)))
    for sizes in ([1, 3, 2], [4, 0, 2]):
        x, weights = (mt.randn(6, 2, 4).double() + 100).requires_grad_(), mt.randn(6, 3, 4)
        mine = x.detach().split(sizes)[rank].requires_grad_()
        got, want = wrapped(mine), single(x)
        (got * weights.split(sizes)[rank] * size).sum().backward()
        (want * weights).sum().backward()
        for ours, whole in (got, want), (mine.grad / size, x.grad):
            np.testing.assert_allclose(ours.detach().numpy(), whole.detach().split(sizes)[rank].numpy(), atol=1e-8)
        assert_same_gradients(wrapped, single)
    for ours, theirs in zip(wrapped.buffers(), single.buffers(), strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-10)
    if rank == 1:
        with mt.no_grad():
            assert mt.allclose(wrapped.eval()(x), single.eval()(x))


class Tables(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.unused = nn.Embedding(9, 2, sparse=True), nn.Embedding(2, 2, sparse=True)
        self.turn = nn.Parameter(mt.randn(2, dtype=mt.complex64))

    def forward(self, rows):
        return (self.table(rows) * (rows != 8)[:, None] * self.turn).imag.square().sum()


@check
def sparse_and_complex_gradients(rank, size):
    wrapped, single = pair(Tables)
    rows = mt.tensor([[0, 1], [1, 1], [8, 5]])
    for _ in range(2):
        wrapped(rows[rank]).backward()
        (single(rows.flatten()) / size).backward()
    got, want = (model.table.weight.grad.coalesce() for model in (wrapped.module, single))
    assert got.indices().tolist() == want.indices().tolist() == [[0, 1, 5, 8]]
    assert mt.allclose(got.values(), want.values()) and mt.allclose(wrapped.module.turn.grad, single.turn.grad)
    assert wrapped.module.unused.weight.grad is None
    with pytest.raises(RuntimeError, match="sparse tensor cannot be sent"):
        dist.all_reduce(got)


@check
def tensors_that_stay_each_ranks_own(rank, size):
    mt.manual_seed(rank)
    model = mlp()
    model._ddp_params_and_buffers_to_ignore = ["4.weight"]
    DDP(model)(mt.randn(2, 5)).sum().backward()
    for layer, kinds in (model[4], size), (model[2], 1):
        assert {len(set(gathered(x.sum().item()))) for x in (layer.weight, layer.weight.grad)} == {kinds}
    assert len(set(gathered(DDP(nn.Linear(1, 1), init_sync=False).module.weight.item()))) == size
