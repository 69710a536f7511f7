"""Whether the strides of a layout reach an element twice."""

import functools
import math

import numpy as np

from minitorch_backends.backend.arguments import Shape


@functools.lru_cache(maxsize=4096)
def overlaps(shape: Shape, strides: Shape) -> bool:
    """Whether two positions are one element, as in sliding windows. Axes with a stride of 0 do not count."""
    axes = sorted((step, size) for size, step in zip(shape, strides, strict=True) if size > 1 and step)
    reach, nested = 0, True
    for step, size in axes:
        nested &= step > reach
        reach += step * (size - 1)
    if nested or 0 in shape:
        return False
    count = math.prod(size for _, size in axes)
    if count > reach + 1:
        return True
    # Axes may interleave and still never meet.
    places = functools.reduce(np.add.outer, [np.arange(size) * step for step, size in axes])
    return np.unique(places).size < count
