"""Messages from one rank to another. Those with one tag arrive in the order in which they were sent."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.distributed.collectives import for_members
from minitorch_backends.distributed.group import Group, current_world
from minitorch_backends.distributed.messages import copied, dense, overwrite
from minitorch_backends.distributed.work import Steps, Work
from minitorch_backends.distributed.world import World, as_bytes

_HEADER = np.dtype([("sender", np.int64), ("content", "S40")])


def _content(dtype: np.dtype[Any], count: int) -> bytes:
    return f"{count} of {dtype}".encode()


def _peer(op: str, world: World, name: str, rank: int | None, group_rank: int | None) -> int:
    if (peer := world.member(op, name, rank, group_rank)) == world.rank:
        raise ValueError(f"{op}: {name} cannot be this rank")
    return peer


def _source(op: str, world: World, src: int | None, group_src: int | None) -> int:
    return int(world.mpi.ANY_SOURCE) if src is None and group_src is None else _peer(op, world, "src", src, group_src)


def _sending(world: World, values: NDArray[Any], peer: int, tag: int) -> Steps:
    header = np.array([(world.rank, _content(values.dtype, values.size))], _HEADER)
    message = np.concatenate([as_bytes(header), as_bytes(values)])
    yield [world.comm.Isend(message, peer, tag)]


def _receiving(world: World, dtype: np.dtype[Any], count: int, peer: int, tag: int) -> Steps:
    """Returns the sender's place in the group, and the values."""
    message = np.zeros(_HEADER.itemsize + count * dtype.itemsize, np.uint8)
    yield [world.comm.Irecv(message, peer, tag)]
    sender, content = message[: _HEADER.itemsize].view(_HEADER)[0].item()
    if content != _content(dtype, count):
        raise RuntimeError(f"recv: expected {count} of {dtype}, but rank {world.ranks[sender]} sent {content.decode()}")
    return sender, message[_HEADER.itemsize :].view(dtype)


@for_members
def isend(
    tensor: Tensor, dst: int | None = None, group: Group = None, tag: int = 0, group_dst: int | None = None
) -> Work:
    """Start sending the values that `tensor` has now to rank `dst`."""
    world = current_world("send", group)
    steps = _sending(world, copied("send", tensor), _peer("send", world, "dst", dst, group_dst), tag)
    return Work(world, "send", steps, collective=False)


@for_members
def irecv(
    tensor: Tensor, src: int | None = None, group: Group = None, tag: int = 0, group_src: int | None = None
) -> Work:
    """Start filling `tensor` from rank `src`, or from any rank."""
    world = current_world("recv", group)
    dtype, peer = dense("recv", tensor).dtype._numpy, _source("recv", world, src, group_src)

    def steps() -> Steps:
        sender, values = yield from _receiving(world, dtype, tensor.numel(), peer, tag)
        overwrite(tensor, values)
        return world.ranks[sender]

    return Work(world, "recv", steps(), collective=False)


@for_members
def send(
    tensor: Tensor, dst: int | None = None, group: Group = None, tag: int = 0, group_dst: int | None = None
) -> None:
    """`isend`, and wait."""
    isend(tensor, dst, group, tag, group_dst).wait()


def recv(
    tensor: Tensor, src: int | None = None, group: Group = None, tag: int = 0, group_src: int | None = None
) -> int:
    """`irecv`, and wait. Returns the sender's rank, or -1 outside the group."""
    work = irecv(tensor, src, group, tag, group_src)
    return -1 if work is None else int(work._outcome())


@for_members
def send_object_list(
    object_list: list[Any], dst: int | None = None, group: Group = None, device: Any = None,
    group_dst: int | None = None,
) -> None:  # fmt: skip
    """`send` for anything that pickles. The bytes go through the host, whatever `device` is."""
    world, data = current_world("send_object_list", group), np.frombuffer(pickle.dumps(object_list), np.uint8)
    peer = _peer("send_object_list", world, "dst", dst, group_dst)
    for values in (np.array([data.size]), data):
        Work(world, "send_object_list", _sending(world, values, peer, 0), collective=False).wait()


@for_members
def recv_object_list(
    object_list: list[Any], src: int | None = None, group: Group = None, device: Any = None,
    group_src: int | None = None,
) -> int:  # fmt: skip
    """Fill the list from `send_object_list`, and return the sender's rank."""
    op = "recv_object_list"
    world = current_world(op, group)
    first = _receiving(world, np.dtype(np.int64), 1, _source(op, world, src, group_src), 0)
    sender, (size,) = Work(world, op, first, collective=False)._outcome()
    _, data = Work(world, op, _receiving(world, np.dtype(np.uint8), int(size), sender, 0), collective=False)._outcome()
    if len(objects := pickle.loads(data.data)) != len(object_list):
        raise RuntimeError(f"{op}: expected {len(object_list)} objects, got {len(objects)}")
    object_list[:] = objects
    return int(world.ranks[sender])


class P2POp:
    """A call of `isend` or `irecv`, for `batch_isend_irecv` to make."""

    def __init__(
        self, op: Callable[..., Work], tensor: Tensor, peer: int | None = None, group: Group = None, tag: int = 0,
        group_peer: int | None = None,
    ) -> None:  # fmt: skip
        if op not in (isend, irecv):
            raise ValueError(f"P2POp: op must be isend or irecv, got {op!r}")
        self.op, self.tensor, self.peer, self.group, self.tag = op, tensor, peer, group, tag
        self.group_peer = group_peer


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[Work]:
    """Start them all."""
    return [call.op(call.tensor, call.peer, call.group, call.tag, call.group_peer) for call in p2p_op_list]
