"""What libraries of training loops import."""

from minitorch_backends.compat.names import raises, same_as

same_as("distributed.constants", "distributed", "default_pg_timeout")
same_as(
    "distributed.distributed_c10d", "distributed",
    "Backend GroupMember ProcessGroup ReduceOp Work get_rank get_world_size group is_initialized",
)  # fmt: skip
same_as("distributed.distributed_c10d", "distributed.group", "_get_default_group")
raises("distributed.nn.functional", "collectives record no gradients", "all_gather all_reduce")
