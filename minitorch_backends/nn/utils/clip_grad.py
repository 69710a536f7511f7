"""Gradient clipping under PyTorch's path. The functions are in `parameters`, where stored pickles name them."""

from minitorch_backends.nn.utils.parameters import clip_grad_norm_, clip_grad_value_

clip_grad_norm = clip_grad_norm_

__all__ = ["clip_grad_norm", "clip_grad_norm_", "clip_grad_value_"]
