"""Operations that all ranks do together. Tensors on any device go through host memory, and no gradient is recorded."""

import enum
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minitorch_backends.backend.dtypes import BOOL, FLOAT32, FLOATS, HALVES
from minitorch_backends.core.interop import host_values
from minitorch_backends.core.tensor import Tensor, require_tensor, wrap
from minitorch_backends.dispatch.grad_mode import no_grad
from minitorch_backends.distributed.group import current_world
from minitorch_backends.distributed.world import World, as_bytes


class ReduceOp(enum.Enum):
    """How `all_reduce` combines values."""

    SUM = "sum"
    AVG = "avg"
    PRODUCT = "product"
    MIN = "min"
    MAX = "max"


def barrier() -> None:
    """Wait until every rank has called this."""
    current_world("barrier").meet("barrier")


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM) -> None:
    """Replace `tensor` with its combination over all ranks. Half types are combined in float32."""
    world, values = current_world("all_reduce"), _values("all_reduce", tensor)
    if not isinstance(op, ReduceOp):
        raise TypeError(f"all_reduce: op must be a ReduceOp, got {op!r}")
    if op is ReduceOp.AVG and values.dtype not in FLOATS:
        raise RuntimeError(f"all_reduce: ReduceOp.AVG needs a floating point tensor, got {values.dtype}")
    overwrite(tensor, reduced(world, f"all_reduce ({op.value}) of {_describe(values)}", values, op))


def reduced(world: World, intent: str, values: NDArray[Any], op: ReduceOp) -> NDArray[Any]:
    """`values`, combined over all ranks."""
    mpi, dtype = world.mpi, values.dtype
    flat = values.astype(FLOAT32 if dtype in HALVES else dtype, order="C").reshape(-1)
    combine = {ReduceOp.PRODUCT: mpi.PROD, ReduceOp.MIN: mpi.MIN, ReduceOp.MAX: mpi.MAX}.get(op, mpi.SUM)
    if dtype == BOOL:
        combine = mpi.LAND if op in (ReduceOp.PRODUCT, ReduceOp.MIN) else mpi.LOR
    world.meet(intent)
    if dtype in FLOATS and op in (ReduceOp.MIN, ReduceOp.MAX):
        # MPI's result for a NaN depends on the order, and may differ between ranks.
        is_nan = np.isnan(flat)
        world.wait(
            intent, *(world.comm.Iallreduce(mpi.IN_PLACE, *pair) for pair in [(flat, combine), (is_nan, mpi.LOR)])
        )
        flat[is_nan] = np.nan
    else:
        world.wait(intent, world.comm.Iallreduce(mpi.IN_PLACE, flat, combine))
    if op is ReduceOp.AVG:
        flat /= world.size
    with np.errstate(over="ignore"):
        return flat.astype(dtype, copy=False).reshape(values.shape)


def all_gather(tensor_list: list[Tensor], tensor: Tensor) -> None:
    """Fill `tensor_list[r]` with rank r's `tensor`."""
    world, values = current_world("all_gather"), _values("all_gather", tensor)
    _check_length("all_gather", tensor_list, world)
    for position, output in enumerate(tensor_list):
        if (require_tensor("all_gather", "each output", output).shape, output.dtype) != (tensor.shape, tensor.dtype):
            raise ValueError(
                f"all_gather: output {position} is {_describe(output._read())}, but the tensor is {_describe(values)}"
            )
    intent, gathered = f"all_gather of {_describe(values)}", np.empty((world.size, *values.shape), values.dtype)
    world.meet(intent)
    world.wait(intent, world.comm.Iallgather(as_bytes(values), as_bytes(gathered)))
    for rank, output in enumerate(tensor_list):
        overwrite(output, gathered[rank, ...])


def all_gather_object(object_list: list[Any], obj: Any) -> None:
    """Set `object_list[r]` to rank r's `obj`, which travels as a pickle."""
    world = current_world("all_gather_object")
    _check_length("all_gather_object", object_list, world)
    object_list[:] = gathered_objects(world, "all_gather_object", obj)


def gathered_objects(world: World, intent: str, obj: Any) -> list[Any]:
    """Each rank's `obj`."""
    sent = np.frombuffer(pickle.dumps(obj), np.uint8)
    size, sizes = np.array([sent.size]), np.empty(world.size, int)
    world.meet(intent)
    world.wait(intent, world.comm.Iallgather(size, sizes))
    received = np.empty(sizes.sum(), np.uint8)
    world.wait(intent, world.comm.Iallgatherv(sent, [received, sizes.tolist()]))
    return [pickle.loads(part.data) for part in np.split(received, sizes.cumsum()[:-1])]


def broadcast(tensor: Tensor, src: int) -> None:
    """Replace `tensor` with that of rank `src`."""
    world, value = current_world("broadcast"), require_tensor("broadcast", "tensor", tensor)._read()
    if not isinstance(src, int | np.integer) or not 0 <= src < world.size:
        raise ValueError(f"broadcast: src must be a rank from 0 to {world.size - 1}, got {src!r}")
    world.meet(f"broadcast from rank {src:d} of {_describe(value)}")
    copy_from(world, world.comm, int(src), [tensor])


def copy_from(world: World, comm: Any, source: int, tensors: Sequence[Tensor]) -> None:
    """Give all ranks the values of one, in a single message. They must have met, and agree on shapes and dtypes."""
    ends = np.cumsum([tensor.nbytes for tensor in tensors])
    message = np.empty(ends[-1], np.uint8)
    parts = list(zip(tensors, np.split(message, ends[:-1]), strict=True))
    if world.rank == source:
        for tensor, part in parts:
            part[:] = as_bytes(np.ascontiguousarray(host_values(tensor)))
    world.wait("broadcast", comm.Ibcast(message, source))
    if world.rank != source:
        for tensor, part in parts:
            overwrite(tensor, part.view(tensor._read().dtype).reshape(tensor.shape))


def overwrite(tensor: Tensor, values: NDArray[Any]) -> None:
    """Copy host values of the same shape and dtype into `tensor`."""
    with no_grad():
        tensor.copy_(wrap(tensor._backend.from_numpy(values.copy()), tensor._backend))


def _values(op: str, tensor: Tensor) -> NDArray[Any]:
    """A copy, so that the tensor is not pinned when the result is written to it."""
    return np.array(host_values(require_tensor(op, "tensor", tensor)), order="C")


def _describe(array: Any) -> str:
    return f"{array.dtype} {list(array.shape)}"


def _check_length(op: str, outputs: list[Any], world: World) -> None:
    if len(outputs) != world.size:
        raise ValueError(f"{op}: the list must have one entry for each of the {world.size} ranks, not {len(outputs)}")
