"""Plans and launches direct convolution and its two gradients. Images come out channels-last in memory."""

import math
from typing import NamedTuple

import numpy as np

from minitorch_backends.backend import Shape, Window
from minitorch_backends.cpu import buffers, threads
from minitorch_backends.cpu.dense.boxes import Boxes, Layout, cover_output, phases
from minitorch_backends.cpu.dense.direct import Groups, correlate, correlate_with_grad, pack_for_input_grad
from minitorch_backends.cpu.dense.layout import channels_first, in_floats, tasks_for
from minitorch_backends.cpu.dense.packing import packed_matrices, packed_size, sum_of_parts, whole_vectors
from minitorch_backends.cpu.dense.tile import PANEL, ceil_div
from minitorch_backends.cpu.numpy_backend import HostArray
from minitorch_backends.cpu.tables import remembered_tables

# Moving a pixel's channel in and out of memory takes about as long as this many multiply-adds.
_TRAFFIC = 32


class _Pass(NamedTuple):
    """One launch of `correlate`."""

    boxes: Boxes
    first_weight: int
    panel_parts: int
    chunks: int


def _groups(number: int, inputs: int, outputs: int) -> Groups:
    if number > 1 and inputs == outputs == number:
        return Groups(1, number, number, True)
    return Groups(number, inputs // number, outputs // number, False)


def _filter_channels(groups: Groups) -> int:
    return 1 if groups.depthwise else groups.inputs


def _panel_count(groups: Groups) -> int:
    return groups.number * ceil_div(groups.outputs, PANEL)


def _tasks(batch: int, window: Window, groups: Groups, thread_count: int) -> int:
    per_output = _filter_channels(groups) * math.prod(window.kernel) + _TRAFFIC
    outputs = batch * math.prod(window.output) * groups.number * whole_vectors(groups.outputs)
    return tasks_for(outputs * per_output, thread_count)


def _channels_last_layout(shape: Shape) -> Layout:
    batch, *spatial = (shape[1] * math.prod(shape[axis:]) for axis in range(2, len(shape) + 1))
    return Layout(shape, (batch, 1, *spatial))


def _empty_images(shape: Shape) -> HostArray:
    return buffers.empty((shape[0], *shape[2:], shape[1]))


def _plan_pass(
    source: Layout, window: Window, target: Layout, groups: Groups, filter_axes: tuple[int, int], thread_count: int
) -> _Pass:
    tasks = _tasks(source.shape[0], window, groups, thread_count)
    boxes = cover_output(source, window, target, source.shape[1], filter_axes, tasks)
    count = boxes.cover.box_count
    panel_parts = 1 if count >= 4 * tasks else min(tasks // math.gcd(tasks, count), _panel_count(groups))
    return _Pass(boxes, 0, panel_parts, min(tasks, count * panel_parts))


@remembered_tables
def _plan_forward(
    shape: Shape, strides: Shape, channels: int, window: Window, group_count: int, thread_count: int
) -> tuple[Groups, _Pass]:
    groups = _groups(group_count, shape[1], channels)
    source, target = Layout(shape, in_floats(strides)), _channels_last_layout((shape[0], channels, *window.output))
    return groups, _plan_pass(source, window, target, groups, (_filter_channels(groups), 1), thread_count)


def forward(x: HostArray, weight: HostArray, bias: HostArray | None, window: Window, group_count: int) -> HostArray:
    """Convolve `x` with a contiguous `weight`."""
    groups, (boxes, _, panel_parts, chunks) = _plan_forward(
        x.shape, x.strides, len(weight), window, group_count, threads.thread_count.value
    )
    depth = boxes.cover.weight_count
    packed = packed_matrices(weight.reshape(groups.number, groups.outputs, depth).mT)
    out = _empty_images((len(x), len(weight), *window.output))
    correlate(chunks, x, boxes.cover, groups, packed, depth, 0, bias, out, panel_parts, boxes.staged_floats)
    return channels_first(out)


@remembered_tables
def _plan_input_grad(
    shape: Shape, strides: Shape, x_shape: Shape, window: Window, group_count: int, thread_count: int
) -> tuple[Groups, list[_Pass], HostArray, bool]:
    """Return the passes, the order of taps that gives each a run of its own, and whether they reach every pixel."""
    groups = _groups(group_count, shape[1], x_shape[1])
    channels, whole = _filter_channels(groups), _channels_last_layout(x_shape).strides
    source, target_strides = (
        Layout(shape, in_floats(strides)),
        (*whole[:2], *np.multiply(whole[2:], window.stride).tolist()),
    )
    passes, order, reached = [], list[int](), 0
    for phase in phases(x_shape[2:], window):
        target = Layout(x_shape, target_strides, int(np.dot(whole[2:], phase.first)))
        planned = _plan_pass(source, phase.window, target, groups, (1, channels), thread_count)
        passes.append(planned._replace(first_weight=len(order) * channels))
        order += phase.taps
        reached += math.prod(phase.window.output)
    order += sorted({*range(math.prod(window.kernel))} - {*order})
    return groups, passes, np.argsort(order), reached == math.prod(x_shape[2:])


def input_grad(grad: HostArray, weight: HostArray, x_shape: Shape, window: Window, group_count: int) -> HostArray:
    """Return the gradient for the input, given a contiguous `weight`."""
    groups, passes, tap_places, complete = _plan_input_grad(
        grad.shape, grad.strides, x_shape, window, group_count, threads.thread_count.value
    )
    taps, channels = len(tap_places), _filter_channels(groups)
    packed = buffers.empty((groups.number, packed_size(taps * channels, groups.outputs)))
    filters = (groups.number, channels, groups.outputs, False)
    pack_for_input_grad(threads.chunks_for(weight.size), weight, filters, taps, tap_places, packed, taps * PANEL)
    out = _empty_images(x_shape)
    if not complete:
        out.fill(0)
    for (cover, staged_floats, _), first_weight, panel_parts, chunks in passes:
        correlate(
            chunks, grad, cover, groups, packed, taps * channels, first_weight, None, out, panel_parts, staged_floats
        )
    return channels_first(out)


@remembered_tables
def _plan_weight_grad(
    shape: Shape, strides: Shape, channels: int, window: Window, group_count: int, thread_count: int
) -> tuple[Groups, Boxes, HostArray, int, int]:
    groups = _groups(group_count, shape[1], channels)
    tasks, panels = _tasks(shape[0], window, groups, thread_count), _panel_count(groups)
    # Every part costs a whole gradient to write and to add, so wide layers are cut by panel alone.
    parts = 1 if panels >= 4 * thread_count or panels % thread_count == 0 else tasks // math.gcd(tasks, panels)
    source, target = Layout(shape, in_floats(strides)), _channels_last_layout((shape[0], channels, *window.output))
    staged_channels = min(PANEL, groups.inputs) if groups.depthwise else groups.inputs
    boxes = cover_output(source, window, target, staged_channels, (_filter_channels(groups), 1), parts)
    parts = min(parts, boxes.cover.box_count)
    sum_rows = np.arange(boxes.cover.weight_count) * min(PANEL, whole_vectors(groups.outputs))
    return groups, boxes, sum_rows, parts, min(tasks, parts * panels)


def weight_grad(grad: HostArray, x: HostArray, window: Window, group_count: int) -> HostArray:
    """Return the gradient for the weight, given `grad` as a contiguous `[N, *output, O]`."""
    channels = grad.shape[-1]
    groups, (cover, staged_floats, most_pixels), sum_rows, parts, chunks = _plan_weight_grad(
        x.shape, x.strides, channels, window, group_count, threads.thread_count.value
    )
    partial = buffers.empty((parts, channels, cover.weight_count))
    scratch = staged_floats, most_pixels * PANEL, cover.weight_count * PANEL
    correlate_with_grad(chunks, x, grad, cover, groups, sum_rows, parts, partial, *scratch)
    return sum_of_parts(partial).reshape(channels, -1, *window.kernel)
