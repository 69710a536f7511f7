"""Tools for modules: clipping, parametrizations, pruning, fusing and batches of sequences."""

from minitorch_backends.nn.utils import parametrizations, parametrize, prune, rnn, stateless
from minitorch_backends.nn.utils.clip_grad import clip_grad_norm, clip_grad_norm_, clip_grad_value_
from minitorch_backends.nn.utils.fusion import (
    fuse_conv_bn_eval,
    fuse_conv_bn_weights,
    fuse_linear_bn_eval,
    fuse_linear_bn_weights,
)
from minitorch_backends.nn.utils.init import skip_init
from minitorch_backends.nn.utils.parameters import (
    clip_grads_with_norm_,
    get_total_norm,
    parameters_to_vector,
    vector_to_parameters,
)
from minitorch_backends.nn.utils.spectral_norm import remove_spectral_norm, spectral_norm
from minitorch_backends.nn.utils.weight_norm import remove_weight_norm, weight_norm

__all__ = [
    "clip_grad_norm", "clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_", "fuse_conv_bn_eval",
    "fuse_conv_bn_weights", "fuse_linear_bn_eval", "fuse_linear_bn_weights", "get_total_norm", "parameters_to_vector",
    "parametrizations", "parametrize", "prune", "remove_spectral_norm", "remove_weight_norm", "rnn", "skip_init",
    "spectral_norm", "stateless", "vector_to_parameters", "weight_norm",
]  # fmt: skip
