"""Copies of a module on several devices."""

import itertools
from collections.abc import Sequence
from typing import Any, TypeVar

from minitorch_backends.core.devices import device as as_device
from minitorch_backends.nn.modules.module import Module
from minitorch_backends.nn.parallel.scatter_gather import Device

T = TypeVar("T", bound=Module)


def replicate(network: T, devices: Sequence[Device], detach: bool = False) -> list[T]:
    """A copy for each device, whose gradients go to `network` unless `detach`. The first shares its buffers."""
    return [_replica(network, as_device(device), detach, number > 0) for number, device in enumerate(devices)]


def _replica(network: T, device: as_device, detach: bool, own_buffers: bool) -> T:
    copies: dict[int, Any] = {id(None): None}
    for tensor in itertools.chain(network.parameters(), network.buffers()):
        copies[id(tensor)] = (tensor.detach() if detach else tensor).to(device)
    if own_buffers:
        copies.update({id(buffer): copies[id(buffer)].clone() for buffer in network.buffers()})
    copies.update({id(module): object.__new__(type(module)) for module in network.modules()})
    for module in network.modules():
        attributes = vars(copies[id(module)])
        attributes.update(vars(module), _compiled_call_impl=None, _is_replica=True)
        for table in ("_parameters", "_buffers", "_modules"):
            attributes[table] = {name: copies[id(member)] for name, member in attributes[table].items()}
    replica: T = copies[id(network)]
    return replica
