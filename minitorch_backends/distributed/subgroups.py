"""Groups of some of the ranks."""

import zlib
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

from minitorch_backends.distributed.group import (
    Group,
    GroupMember,
    ProcessGroup,
    add_group,
    checked_backend,
    current_world,
    get_backend,
    seconds,
)
from minitorch_backends.distributed.world import World


def new_group(
    ranks: Iterable[int] | None = None, timeout: timedelta | None = None, backend: str | None = None,
    pg_options: None = None, use_local_synchronization: bool = False, group_desc: str | None = None,
    device_id: Any = None, sort_ranks: bool = True,
) -> Any:  # fmt: skip
    """A group for `group=`. Every rank must call this, or with `use_local_synchronization` every member.

    A rank that is not among `ranks` gets `GroupMember.NON_GROUP_MEMBER`.
    """
    everyone = current_world("new_group")
    name = checked_backend("new_group", backend or get_backend(), pg_options, device_id)
    limit = seconds("new_group", timeout, everyone.timeout_seconds)
    members = list(everyone.ranks if ranks is None else ranks)
    if len(set(members)) != len(members) or not set(members) <= set(everyone.ranks):
        raise ValueError(f"new_group: expected different ranks from 0 to {everyone.size - 1}, got {members}")
    members = sorted(map(int, members)) if sort_ranks else list(map(int, members))
    if not use_local_synchronization:
        everyone.meet(f"new_group of {members if len(members) < 20 else zlib.crc32(str(members).encode())}")
    if everyone.rank not in members:
        return GroupMember.NON_GROUP_MEMBER
    comm = everyone.comm.Create_group(everyone.comm.Get_group().Incl(members))
    return add_group(ProcessGroup(World(everyone.mpi, limit, comm, members), name, group_desc or "undefined"))


def new_subgroups_by_enumeration(
    ranks_per_subgroup_list: Sequence[Sequence[int]], timeout: timedelta | None = None, backend: str | None = None,
    pg_options: None = None, group_desc: str | None = None,
) -> tuple[ProcessGroup | None, list[Any]]:  # fmt: skip
    """This rank's group or None, and what `new_group` gives for each of the lists, which must not overlap."""
    listed = [rank for ranks in ranks_per_subgroup_list for rank in ranks]
    if not listed or len(set(listed)) != len(listed):
        raise ValueError(f"new_subgroups: expected lists that share no rank, got {ranks_per_subgroup_list}")
    groups = [new_group(ranks, timeout, backend, pg_options, False, group_desc) for ranks in ranks_per_subgroup_list]
    return next((group for group in groups if isinstance(group, ProcessGroup)), None), groups


def new_subgroups(
    group_size: int, group: Group = None, timeout: timedelta | None = None, backend: str | None = None,
    pg_options: None = None, group_desc: str | None = None,
) -> tuple[ProcessGroup | None, list[Any]]:  # fmt: skip
    """`new_subgroups_by_enumeration` for runs of `group_size` ranks."""
    ranks = get_process_group_ranks(group)
    if group_size < 1 or len(ranks) % group_size:
        raise ValueError(f"new_subgroups: {len(ranks)} ranks do not divide into groups of {group_size}")
    runs = [ranks[start : start + group_size] for start in range(0, len(ranks), group_size)]
    return new_subgroups_by_enumeration(runs, timeout, backend, pg_options, group_desc)


def get_process_group_ranks(group: Group) -> list[int]:
    """The members, by their ranks in the job."""
    return list(current_world("get_process_group_ranks", group).ranks)


def get_group_rank(group: Group, global_rank: int) -> int:
    """The place in the group of a rank of the job."""
    return current_world("get_group_rank", group).member("get_group_rank", "global_rank", global_rank)


def get_global_rank(group: Group, group_rank: int) -> int:
    """The rank in the job of a member of the group."""
    world = current_world("get_global_rank", group)
    return world.ranks[world.member("get_global_rank", "rank", None, group_rank)]
