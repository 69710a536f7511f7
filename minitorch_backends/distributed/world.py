"""How ranks wait for each other.

Before any exchange, each rank tells all others what it is about to do. So calls that do not match raise an error, where
MPI would hang or mix up bytes, and a rank with no batches left can help the others through theirs.
"""

import os
import time
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

EXIT = "exit"
CATCH_UP = "a forward pass"

_INTENT = np.dtype("S256")
_POLLS_BETWEEN_PAUSES = 50
_SECONDS_BEFORE_SLEEPING = 0.5
_SLEEP_SECONDS = 1e-4


class Replica(Protocol):
    """A model that every rank has a copy of."""

    intent: str
    """What ranks announce when they average its gradients."""

    def stand_in(self, intents: list[str]) -> None:
        """Take part, with no gradients, in a step of other ranks."""

    def catch_up(self) -> None:
        """With all ranks, make the weights equal again if some have missed steps."""


class Announcement:
    """A rank's intent on its way to the others, and theirs on their way here."""

    def __init__(self, world: "World", intent: str) -> None:
        self._world, self._intent = world, intent
        self._sent, self._received = np.array([intent], _INTENT), np.empty(world.size, _INTENT)
        self.request = world.comm.Iallgather(as_bytes(self._sent), as_bytes(self._received))

    def intents(self) -> list[str]:
        """Wait for what each rank is about to do."""
        self._world.wait(self._intent, self.request)
        return [intent.decode() for intent in self._received]


class World:
    """All the ranks of a job."""

    def __init__(self, mpi: Any, timeout_seconds: float) -> None:
        self.mpi, self.timeout_seconds = mpi, timeout_seconds
        self.comm = mpi.COMM_WORLD.Dup()
        self.quiet_comm = self.comm.Dup()
        """For exchanges that are not announced."""
        self.host_comm = self.comm.Split_type(mpi.COMM_TYPE_SHARED)
        self.rank: int = self.comm.Get_rank()
        self.size: int = self.comm.Get_size()
        self.replicas: dict[str, Replica] = {}

    def wait(self, what: str, *requests: Any) -> None:
        """Poll MPI. Its own wait would hold on to a core that another rank may need, and put off signal handlers."""
        start, pending, done = time.monotonic(), list(requests), self.mpi.Request.Testall
        while not any(done(pending) for _ in range(_POLLS_BETWEEN_PAUSES)):
            waited = time.monotonic() - start
            if waited > self.timeout_seconds:
                raise TimeoutError(f"{what}: rank {self.rank} has waited {self.timeout_seconds:g} s for the others")
            if waited > _SECONDS_BEFORE_SLEEPING:
                time.sleep(_SLEEP_SECONDS)
            else:
                os.sched_yield()

    def meet(self, intent: str) -> None:
        """Return when every rank has come with the same intent."""
        while True:
            intents = Announcement(self, intent).intents()
            if stepping := self.stepping(intents):
                stepping.stand_in(intents)
                continue
            if EXIT in intents:
                raise self.disagreement(intents)
            for replica in self.replicas.values():
                replica.catch_up()
            if intent == CATCH_UP or len(set(intents)) == 1:
                return
            if CATCH_UP not in intents:
                raise self.disagreement(intents)

    def stepping(self, intents: list[str]) -> Replica | None:
        """The model whose gradients some ranks are averaging, if there is one."""
        steps = self.replicas.keys() & intents
        if len(steps) > 1 or (steps and EXIT in intents):
            raise self.disagreement(intents)
        return self.replicas[steps.pop()] if steps else None

    def disagreement(self, intents: list[str]) -> RuntimeError:
        """The error for ranks that want different things."""
        mine = intents[self.rank]
        if EXIT in intents:
            return RuntimeError(
                f"{mine}: rank {intents.index(EXIT)} has exited. If it only ran out of batches, "
                "end the script with destroy_process_group(), which waits for the others."
            )
        other = next(rank for rank, intent in enumerate(intents) if intent != mine)
        return RuntimeError(f"{mine}: rank {self.rank} is in this call, but rank {other} is in {intents[other]}")


def as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """The memory of a contiguous array, in a type that MPI knows."""
    return array.reshape(-1).view(np.uint8)
