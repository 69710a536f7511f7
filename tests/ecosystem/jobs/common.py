"""What jobs share. The two frameworks draw different random numbers, so weights and data come from NumPy."""

import zlib

import numpy as np
import torch


def tolerance(value):
    """Decorates a job whose floats may differ by this much of the largest in their array. The default is 1e-4."""

    def decorate(job):
        job.tolerance = value
        return job

    return decorate


def normal(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape, np.float32))


def integers(high, *shape, seed=0, low=0):
    return torch.from_numpy(np.random.default_rng(seed).integers(low, high, shape))


def seed_weights(module, only=""):
    """Give each parameter whose name contains `only` values that depend on that name alone, and return the module."""
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            if only in name and parameter.numel():
                values = normal(parameter.numel(), seed=zlib.crc32(name.encode())).reshape(parameter.shape)
                if parameter.ndim > 1:
                    parameter.copy_(values / parameter[0].numel() ** 0.5)
                else:
                    parameter.copy_(0.1 * values + name.endswith("weight"))
    return module


def gradients(module):
    return {name: parameter.grad for name, parameter in module.named_parameters()}
