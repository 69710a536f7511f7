"""From arrays and figures to pictures."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from minitorch_backends.backend.dtypes import BFLOAT16
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.host import host_values

_GRID_COLUMNS = 8


def as_array(value: Any) -> NDArray[Any]:
    """A tensor, an array or a number, to read at once."""
    if not isinstance(value, Tensor | np.ndarray | np.generic | int | float | list | tuple):
        raise NotImplementedError(f"SummaryWriter: expected a tensor, an array or a number, got {type(value).__name__}")
    array = host_values(value) if isinstance(value, Tensor) else np.asarray(value)
    return array.astype(np.float32) if array.dtype == BFLOAT16 else array


def grid(images: NDArray[Any], columns: int, rows: int = 0) -> NDArray[Any]:
    """Images of shape (N, H, W, C) side by side, row after row."""
    count, height, width, channels = images.shape
    rows = max(rows, -(-count // columns))
    cells = np.pad(images, [(0, rows * columns - count), (0, 0), (0, 0), (0, 0)])
    return cells.reshape(rows, columns, height, width, channels).swapaxes(1, 2).reshape(rows * height, -1, channels)


def pixels(value: Any, dataformats: str) -> NDArray[np.uint8]:
    """Images as bytes of shape (N, H, W, C), in colour. Anything but bytes counts from 0 to 1."""
    array, axes = as_array(value), dataformats.upper()
    if len(set(axes)) != len(axes) or len(axes) != array.ndim or not set("HW") <= set(axes) <= set("NHWC"):
        raise AssertionError(f"SummaryWriter: an image of shape {list(array.shape)} cannot have format {dataformats!r}")
    missing = [axis for axis in "NHWC" if axis not in axes]
    array = array.reshape(*array.shape, *[1] * len(missing)).transpose([[*axes, *missing].index(x) for x in "NHWC"])
    if array.dtype != np.uint8:
        array = np.nan_to_num(array.astype(np.float32).clip(0, 1) * 255).astype(np.uint8)
    return array.repeat(3, -1) if array.shape[-1] == 1 else array


def picture(value: Any, dataformats: str) -> Image.Image:
    """One image, or a grid of several."""
    images = pixels(value, dataformats)
    return Image.fromarray(grid(images, min(len(images), _GRID_COLUMNS)))


def draw_boxes(image: Image.Image, boxes: NDArray[Any], labels: Sequence[str] | None) -> None:
    """Outline each row of (left, top, right, bottom), with its label inside."""
    pen = ImageDraw.Draw(image)
    for number, (left, top, right, bottom) in enumerate(boxes.tolist()):
        pen.line([(left, top), (left, bottom), (right, bottom), (right, top), (left, top)], "red", 2)
        if labels:
            pen.rectangle(pen.textbbox((left, bottom), labels[number], anchor="ld"), "red")
            pen.text((left, bottom), labels[number], "black", anchor="ld")


def encoded(image: Image.Image, kind: str = "PNG", **options: Any) -> bytes:
    """The contents of a picture's file."""
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def rendered(figure: Any, close: bool) -> NDArray[Any]:
    """A Matplotlib figure as bytes of shape (H, W, 3)."""
    from matplotlib import pyplot
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas: Any = FigureCanvasAgg(figure)
    canvas.draw()
    array = np.array(canvas.buffer_rgba())[..., :3]
    if close:
        pyplot.close(figure)
    return array
