"""`DataParallel`: one process, and a share of each batch on each device."""

from collections.abc import Sequence
from typing import Any, Generic

from minitorch_backends import accelerator
from minitorch_backends.core import devices
from minitorch_backends.nn.modules.module import Module
from minitorch_backends.nn.parallel.parallel_apply import parallel_apply
from minitorch_backends.nn.parallel.replicate import T, replicate
from minitorch_backends.nn.parallel.scatter_gather import Device, gather, scatter_kwargs


class DataParallel(Module, Generic[T]):
    """Splits tensor arguments along `dim` among devices, by default all GPUs, and joins the results.

    With no GPU it just calls `module`. Only the first device's changes to buffers last.
    """

    def __init__(
        self, module: T, device_ids: Sequence[Device] | None = None, output_device: Device | None = None, dim: int = 0
    ) -> None:
        super().__init__()
        self.module, self.dim = module, dim
        self.device_ids: list[Device] = list(range(accelerator.device_count()) if device_ids is None else device_ids)
        if not accelerator.is_available() and all(map(_is_gpu, self.device_ids)):
            self.device_ids = []
            return
        if not self.device_ids:
            raise RuntimeError("DataParallel: device_ids is empty")
        self.output_device = self.device_ids[0] if output_device is None else output_device
        self.src_device_obj = devices.device(self.device_ids[0])
        if len(self.device_ids) == 1:
            module.to(self.src_device_obj)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if not self.device_ids:
            return self.module(*inputs, **kwargs)
        first = devices.backend_for(self.src_device_obj)
        for tensor in (*self.module.parameters(), *self.module.buffers()):
            if tensor._backend is not first:
                raise RuntimeError(f"DataParallel: the module must be on {self.src_device_obj}, not {tensor.device}")
        shares, keywords = self.scatter(inputs, kwargs, self.device_ids)
        replicas = [self.module] if len(shares) == 1 else self.replicate(self.module, self.device_ids[: len(shares)])
        outputs = self.parallel_apply(replicas, shares, keywords)
        return outputs[0] if len(self.device_ids) == 1 else self.gather(outputs, self.output_device)

    def scatter(self, inputs: Sequence[Any], kwargs: dict[str, Any] | None, device_ids: Sequence[Device]) -> Any:
        """Each device's positional arguments, and each one's keywords."""
        return scatter_kwargs(inputs, kwargs, device_ids, self.dim)

    def replicate(self, module: T, device_ids: Sequence[Device]) -> list[T]:
        """The module on each device."""
        return replicate(module, device_ids)

    def parallel_apply(self, replicas: Sequence[T], inputs: Sequence[Any], kwargs: Any) -> list[Any]:
        """Each replica's result."""
        return parallel_apply(replicas, inputs, kwargs, self.device_ids[: len(replicas)])

    def gather(self, outputs: Sequence[Any], output_device: Device) -> Any:
        """The results as one."""
        return gather(outputs, output_device, self.dim)


def _is_gpu(device: Device) -> bool:
    return isinstance(device, int) or devices.device(device).type == "cuda"


def data_parallel(
    module: Module, inputs: Any, device_ids: Sequence[Device] | None = None, output_device: Device | None = None,
    dim: int = 0, module_kwargs: dict[str, Any] | None = None,
) -> Any:  # fmt: skip
    """One call of a `DataParallel`."""
    args = inputs if isinstance(inputs, tuple) else () if inputs is None else (inputs,)
    return DataParallel(module, device_ids, output_device, dim)(*args, **(module_kwargs or {}))
