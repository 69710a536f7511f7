"""Instance normalisation. The plain layers are in `batchnorm`, where stored pickles name them."""

from minitorch_backends.nn.modules.batchnorm import InstanceNorm1d as InstanceNorm1d
from minitorch_backends.nn.modules.batchnorm import InstanceNorm2d as InstanceNorm2d
from minitorch_backends.nn.modules.batchnorm import InstanceNorm3d as InstanceNorm3d
from minitorch_backends.nn.modules.batchnorm import _InstanceNorm, _LazyNormBase  # noqa: F401


class LazyInstanceNorm1d(_LazyNormBase, InstanceNorm1d):
    """An `InstanceNorm1d` that takes `num_features` from its first input."""

    cls_to_become = InstanceNorm1d


class LazyInstanceNorm2d(_LazyNormBase, InstanceNorm2d):
    """An `InstanceNorm2d` that takes `num_features` from its first input."""

    cls_to_become = InstanceNorm2d


class LazyInstanceNorm3d(_LazyNormBase, InstanceNorm3d):
    """An `InstanceNorm3d` that takes `num_features` from its first input."""

    cls_to_become = InstanceNorm3d
