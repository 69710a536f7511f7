"""Normalisation layers that can keep running statistics."""

from typing import Any, ClassVar

from minitorch_backends.core import dtypes
from minitorch_backends.core.devices import DeviceLike
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.functions.creation import ones, tensor, zeros
from minitorch_backends.nn import functional as F
from minitorch_backends.nn.modules.layer import Layer, fill_neutral
from minitorch_backends.nn.modules.lazy import LazyLayer
from minitorch_backends.nn.modules.module import Module


class _NormBase(Layer):
    """A scale, a shift and running statistics for each channel."""

    _ranks: ClassVar[tuple[int, int]]
    """The numbers of dimensions that the input may have."""
    _version = 2
    _optional_state = ("num_batches_tracked",)  # many published weights lack it

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = True,
        track_running_stats: bool = True, device: DeviceLike = None, dtype: dtypes.dtype | None = None, *,
        bias: bool = True,
    ) -> None:  # fmt: skip
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self._add_parameter("weight", (num_features,), device, dtype, affine)
        self._add_parameter("bias", (num_features,), device, dtype, affine and bias)
        statistics = {
            "running_mean": zeros(num_features, device=device, dtype=dtype),
            "running_var": ones(num_features, device=device, dtype=dtype),
            "num_batches_tracked": tensor(0, device=device),
        }
        for name, start in statistics.items():
            self.register_buffer(name, start if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        fill_neutral(self.weight, self.bias)

    def _check_input_dim(self, input: Tensor) -> None:
        if require_tensor(type(self).__name__, "input", input).ndim not in self._ranks:
            ranks = " or ".join(f"{rank}-D" for rank in sorted(set(self._ranks)))
            raise ValueError(f"{type(self).__name__}: expected {ranks} input, got shape {list(input.shape)}")

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, affine={self.affine}, "
            f"bias={self.bias is not None}, track_running_stats={self.track_running_stats}"
        )


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        """With `momentum=None`, the running statistics are plain means over all batches so far."""
        self._check_input_dim(input)
        mean, variance, momentum = self.running_mean, self.running_var, self.momentum
        if self.training and not self.track_running_stats:
            mean = variance = None
        batches = self.num_batches_tracked if self.training and self.track_running_stats else None
        if momentum is None:
            momentum = 0.0 if batches is None else 1 / (int(batches) + 1)
        from_batch = self.training or mean is None
        out = self._normalized(input, mean, variance, from_batch, momentum)
        if batches is not None:
            batches.add_(1)
        return out

    def _normalized(
        self, x: Tensor, mean: Tensor | None, var: Tensor | None, from_batch: bool, momentum: float
    ) -> Tensor:
        return F.batch_norm(x, mean, var, self.weight, self.bias, from_batch, momentum, self.eps)


class _InstanceNorm(_NormBase):
    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = False,
        track_running_stats: bool = False, device: DeviceLike = None, dtype: dtypes.dtype | None = None, *,
        bias: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        batch = input if input.ndim == self._ranks[1] else input.unsqueeze(0)
        if self.affine and batch.shape[1] != self.num_features:
            raise ValueError(
                f"{type(self).__name__}: expected {self.num_features} channels, got shape {list(input.shape)}"
            )
        from_input = self.training or not self.track_running_stats
        out = F.instance_norm(
            batch, self.running_mean, self.running_var, self.weight, self.bias, from_input, self.momentum or 0, self.eps
        )
        return out if batch is input else out.squeeze(0)


class BatchNorm1d(_BatchNorm):
    """`functional.batch_norm` of `[N, C]` or `[N, C, L]`."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """`functional.batch_norm` of `[N, C, H, W]`."""

    _ranks = (4, 4)


class BatchNorm3d(_BatchNorm):
    """`functional.batch_norm` of `[N, C, D, H, W]`."""

    _ranks = (5, 5)


class SyncBatchNorm(_BatchNorm):
    """A batch norm of `[N, C, ...]` that trains on the batches of all ranks in `process_group` together."""

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = True,
        track_running_stats: bool = True, process_group: Any = None, device: DeviceLike = None,
        dtype: dtypes.dtype | None = None, *, bias: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        if require_tensor("SyncBatchNorm", "input", input).ndim < 2 or not input.shape[1]:
            raise ValueError(f"SyncBatchNorm: expected input of shape [N, C, ...], got {list(input.shape)}")

    def _normalized(
        self, x: Tensor, mean: Tensor | None, var: Tensor | None, from_batch: bool, momentum: float
    ) -> Tensor:
        # Imported here, so that other models load neither `distributed` nor all of autograd.
        from minitorch_backends.distributed.group import current_world, is_initialized
        from minitorch_backends.nn.modules.synchronized import batch_norm

        if (
            self.training
            and is_initialized()
            and (world := current_world("SyncBatchNorm", self.process_group)).size > 1
        ):
            return batch_norm(world, x, mean, var, self.weight, self.bias, momentum, self.eps)
        return super()._normalized(x, mean, var, from_batch, momentum)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        """`module` with a `SyncBatchNorm` on the same tensors in place of every batch norm."""
        result = module
        if isinstance(module, _BatchNorm):
            result = SyncBatchNorm(
                module.num_features, module.eps, module.momentum, module.affine, module.track_running_stats,
                process_group,
            )  # fmt: skip
            for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked", "training"):
                setattr(result, name, getattr(module, name))
        for name, child in list(module._modules.items()):
            result.add_module(name, None if child is None else cls.convert_sync_batchnorm(child, process_group))
        return result


class InstanceNorm1d(_InstanceNorm):
    """`functional.instance_norm` of `[C, L]` or `[N, C, L]`."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """`functional.instance_norm` of `[C, H, W]` or `[N, C, H, W]`."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """`functional.instance_norm` of `[C, D, H, W]` or `[N, C, D, H, W]`."""

    _ranks = (4, 5)


class _LazyNormBase(LazyLayer):
    _SIZED = ("weight", "bias", "running_mean", "running_var")

    def __init__(
        self, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = True, track_running_stats: bool = True,
        device: DeviceLike = None, dtype: dtypes.dtype | None = None, *, bias: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(0, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self._forget(*self._SIZED)

    def initialize_parameters(self: Any, input: Tensor) -> None:
        self._check_input_dim(input)
        self.num_features = input.shape[1 - self._ranks[1] if isinstance(self, _InstanceNorm) else 1]
        self._materialize(**dict.fromkeys(self._SIZED, (self.num_features,)))


class LazyBatchNorm1d(_LazyNormBase, BatchNorm1d):
    """A `BatchNorm1d` that takes `num_features` from its first input."""

    cls_to_become = BatchNorm1d


class LazyBatchNorm2d(_LazyNormBase, BatchNorm2d):
    """A `BatchNorm2d` that takes `num_features` from its first input."""

    cls_to_become = BatchNorm2d


class LazyBatchNorm3d(_LazyNormBase, BatchNorm3d):
    """A `BatchNorm3d` that takes `num_features` from its first input."""

    cls_to_become = BatchNorm3d
