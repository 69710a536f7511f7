"""Each kind of value as the message that TensorBoard reads."""

import io
import json
import wave
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.utils.tensorboard import pictures, protos
from minitorch_backends.utils.tensorboard.pictures import as_array
from minitorch_backends.utils.tensorboard.protos import Summary

MAX_THRESHOLDS = 127
# By NumPy's name: TensorBoard's name, and the field that holds the elements.
_DTYPES = {
    "bool": ("DT_BOOL", "bool_val"), "uint8": ("DT_UINT8", "int_val"), "int8": ("DT_INT8", "int_val"),
    "int16": ("DT_INT16", "int_val"), "int32": ("DT_INT32", "int_val"), "int64": ("DT_INT64", "int64_val"),
    "float16": ("DT_HALF", "half_val"), "float32": ("DT_FLOAT", "float_val"), "float64": ("DT_DOUBLE", "double_val"),
    "complex64": ("DT_COMPLEX64", "scomplex_val"), "complex128": ("DT_COMPLEX128", "dcomplex_val"),
    "object": ("DT_STRING", "string_val"),
}  # fmt: skip


def _summary(tag: str, **fields: Any) -> Any:
    return Summary(value=[Summary.Value(tag=tag, **fields)])


def _plugin(name: str, content: Any = None) -> Any:
    data = {"plugin_name": name, "content": content and content.SerializeToString()}
    return protos.summaries.SummaryMetadata(plugin_data=data)


def _tensor(array: NDArray[Any]) -> Any:
    dtype, field = _DTYPES[array.dtype.name]
    flat = array.flatten()
    flat = flat.view(np.uint16) if dtype == "DT_HALF" else flat.view(flat.real.dtype)
    shape = {"dim": [{"size": size} for size in array.shape]} if array.ndim else None
    return protos.tensors.TensorProto(dtype=dtype, tensor_shape=shape, **{field: flat.tolist()})


def scalar(
    name: str, tensor: Any, collections: Any = None, new_style: bool = False, double_precision: bool = False
) -> Any:
    """One number. `collections` means nothing to TensorBoard."""
    if (array := as_array(tensor)).size != 1:
        raise AssertionError(f"add_scalar: {name!r} must have one element, got shape {list(array.shape)}")
    if not new_style:
        return _summary(name, simple_value=float(array.item()))
    number = array.reshape(()).astype(np.float64 if double_precision else np.float32)
    return _summary(name, tensor=_tensor(number), metadata=_plugin("scalars"))


def tensor_proto(tag: str, tensor: Tensor) -> Any:
    """All the elements of a tensor."""
    return _summary(tag, tensor=_tensor(as_array(tensor)), metadata=_plugin("tensor"))


def text(tag: str, text: str) -> Any:
    """Markdown."""
    return _summary(f"{tag}/text_summary", tensor=_tensor(np.array([text.encode()], object)), metadata=_plugin("text"))


def histogram_raw(
    name: str, min: float, max: float, num: int, sum: float, sum_squares: float, bucket_limits: Any, bucket_counts: Any
) -> Any:
    """A histogram that has been counted already. Each limit is the right edge of its bucket."""
    totals = {"min": min, "max": max, "num": num, "sum": sum, "sum_squares": sum_squares}
    buckets = {"bucket_limit": as_array(bucket_limits).tolist(), "bucket": as_array(bucket_counts).tolist()}
    return _summary(name, histo={key: float(value) for key, value in totals.items()} | buckets)


def histogram(name: str, values: Any, bins: Any, max_bins: int | None = None) -> Any:
    """The histogram of all elements, with `bins` as NumPy takes them. Neighbours merge to make about `max_bins`."""
    elements = as_array(values).astype(np.float64).reshape(-1)
    if not elements.size:
        raise ValueError(f"add_histogram: {name!r} has no element")
    counts, edges = np.histogram(elements, bins)
    if max_bins is not None and len(counts) > max_bins:
        starts = np.arange(0, len(counts), len(counts) // max_bins)
        counts, edges = np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1])
    if not (filled := np.flatnonzero(counts)).size:
        raise ValueError(f"add_histogram: the histogram of {name!r} is empty, since no value lies in a bin")
    # An empty bucket in front gives the first real one its left edge.
    first, stop = filled[0], filled[-1] + 1
    totals = elements.min(), elements.max(), elements.size, elements.sum(), float(elements @ elements)
    return histogram_raw(name, *totals, edges[first : stop + 1], [0, *counts[first:stop]])


def _picture(tag: str, size: tuple[int, int], channels: int, content: bytes) -> Any:
    facts = {"width": size[0], "height": size[1], "colorspace": channels, "encoded_image_string": content}
    return _summary(tag, image=facts)


def image(tag: str, tensor: Any, rescale: float = 1, dataformats: str = "NCHW") -> Any:
    """An image, or a grid of them."""
    return image_boxes(tag, tensor, np.zeros((0, 4)), rescale, dataformats)


def image_boxes(
    tag: str, tensor_image: Any, tensor_boxes: Any, rescale: float = 1, dataformats: str = "CHW",
    labels: Sequence[str] | None = None,
) -> Any:  # fmt: skip
    """An image with boxes on it, each a row of (left, top, right, bottom)."""
    picture = pictures.picture(tensor_image, dataformats)
    pictures.draw_boxes(picture, as_array(tensor_boxes), labels)
    scaled = picture.resize((int(picture.width * rescale), int(picture.height * rescale)), Image.Resampling.LANCZOS)
    return _picture(tag, picture.size, len(picture.getbands()), pictures.encoded(scaled))


def video(tag: str, tensor: Any, fps: float = 4) -> Any:
    """Clips of shape (N, T, C, H, W) as one animated grid."""
    if (clips := as_array(tensor)).ndim != 5:
        raise ValueError(f"add_video: expected shape (N, T, C, H, W), got {list(clips.shape)}")
    first, *rest = [pictures.picture(frame, "NCHW") for frame in clips.swapaxes(0, 1)]
    content = pictures.encoded(first, "GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0)
    return _picture(tag, first.size, len(first.getbands()), content)


def audio(tag: str, tensor: Any, sample_rate: int = 44100) -> Any:
    """One channel of sound, clipped to between -1 and 1."""
    if (samples := as_array(tensor).squeeze()).ndim != 1:
        raise AssertionError(f"add_audio: expected one channel of samples, got shape {list(samples.shape)}")
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, sample_rate, 0, "NONE", ""))
        sound.writeframes((samples.clip(-1, 1) * np.iinfo(np.int16).max).astype("<i2").tobytes())
    facts = {"sample_rate": sample_rate, "num_channels": 1, "length_frames": len(samples), "content_type": "audio/wav"}
    return _summary(tag, audio=facts | {"encoded_audio_string": file.getvalue()})


def pr_curve_raw(
    tag: str, tp: Any, fp: Any, tn: Any, fn: Any, precision: Any, recall: Any, num_thresholds: int = MAX_THRESHOLDS,
    weights: Any = None,
) -> Any:  # fmt: skip
    """A precision-recall curve from its counts at each threshold, which have been weighted already."""
    table = np.stack([as_array(row) for row in (tp, fp, tn, fn, precision, recall)]).astype(np.float32)
    content = protos.curves.PrCurvePluginData(num_thresholds=min(num_thresholds, MAX_THRESHOLDS))
    return _summary(tag, tensor=_tensor(table), metadata=_plugin("pr_curves", content))


def pr_curve(tag: str, labels: Any, predictions: Any, num_thresholds: int = MAX_THRESHOLDS, weights: Any = None) -> Any:
    """The precision-recall curve of probabilities, at thresholds evenly spaced from 0 to 1."""
    count, truth = min(num_thresholds, MAX_THRESHOLDS), as_array(labels).astype(np.float64)
    buckets, weight = np.floor(as_array(predictions) * (count - 1)), 1 if weights is None else as_array(weights)
    tp, fp = (
        np.histogram(buckets, count, (0, count - 1), weights=share * weight)[0][::-1].cumsum()[::-1]
        for share in (truth, 1 - truth)
    )
    precision, recall = tp / np.maximum(tp + fp, 1e-7), tp / max(tp[0], 1e-7)
    return pr_curve_raw(tag, tp, fp, fp[0] - fp, tp[0] - tp, precision, recall, count)


def _setting(name: str, value: Any) -> tuple[str, str, Any]:
    """A hyperparameter's type, the field for its value, and that value."""
    if isinstance(value, str):
        return "DATA_TYPE_STRING", "string_value", value
    if isinstance(value, int | float | np.number | np.bool_ | Tensor):
        return "DATA_TYPE_FLOAT64", "number_value", float(value)
    raise ValueError(
        f"add_hparams: {name!r} must be a number, a bool, a string or a tensor, not {type(value).__name__}"
    )


def hparams(
    hparam_dict: Any = None, metric_dict: Any = None, hparam_domain_discrete: Mapping[str, list[Any]] | None = None
) -> tuple[Any, Any, Any]:
    """The experiment's description, the start of its session with these settings, and the end."""
    if not isinstance(hparam_dict, dict) or not isinstance(metric_dict, dict):
        raise TypeError("add_hparams: hparam_dict and metric_dict must be dicts")
    domains = hparam_domain_discrete or {}
    for name, domain in domains.items():
        if not isinstance(domain, list) or not all(isinstance(x, type(hparam_dict.get(name))) for x in domain):
            raise TypeError(f"add_hparams: the domain of {name!r} must be a list of values of its type")
    experiment = protos.experiments.Experiment(metric_infos=[{"name": {"tag": name}} for name in metric_dict])
    start = protos.sessions.SessionStartInfo()
    for name, value in hparam_dict.items():
        if value is not None:
            kind, field, plain = _setting(name, value)
            setattr(start.hparams[name], field, plain)
            info = experiment.hparam_infos.add(name=name, type=kind)
            for choice in domains.get(name, ()):
                info.domain_discrete.values.add(**{field: _setting(name, choice)[2]})
    parts = {"experiment": experiment, "session_start_info": start, "session_end_info": {"status": "STATUS_SUCCESS"}}
    first, second, third = (
        _summary(f"_hparams_/{key}", metadata=_plugin("hparams", protos.sessions.HParamsPluginData(**{key: part})))
        for key, part in parts.items()
    )
    return first, second, third


def custom_scalars(layout: Mapping[str, Mapping[str, Sequence[Any]]]) -> Any:
    """Charts of scalars, by category and title: `["Multiline", tags]` or `["Margin", [value, lower, upper]]`."""
    page = protos.charts.Layout()
    for category, charts in layout.items():
        group = page.category.add(title=category)
        for title, (kind, tags) in charts.items():
            if kind != "Margin":
                group.chart.add(title=title, multiline={"tag": tags})
            elif len(tags) == 3:
                group.chart.add(
                    title=title, margin={"series": [dict(zip(("value", "lower", "upper"), tags, strict=True))]}
                )
            else:
                raise AssertionError(f"add_custom_scalars: a margin chart needs three tags, got {tags}")
    content = _tensor(np.array(page.SerializeToString(), object))
    content.tensor_shape.SetInParent()
    return _summary("custom_scalars__config__", tensor=content, metadata=_plugin("custom_scalars"))


def mesh(
    tag: str, vertices: Any, colors: Any, faces: Any, config_dict: Any, display_name: str | None = None,
    description: str | None = None,
) -> Any:  # fmt: skip
    """Points or triangles in space, each part of shape (B, N, 3)."""
    kinds = protos.meshes.plugin_data_pb2.MeshPluginData
    given = {kinds.VERTEX: vertices, kinds.FACE: faces, kinds.COLOR: colors}
    parts = {kind: as_array(part).astype(np.float32) for kind, part in given.items() if part is not None}
    present, config = protos.meshes.get_components_bitmask(list(parts)), json.dumps(config_dict or {}, sort_keys=True)
    result = Summary()
    for kind, part in parts.items():
        facts = protos.meshes.create_summary_metadata(tag, display_name, kind, present, part.shape, description, config)
        result.value.add(tag=protos.meshes.get_instance_name(tag, kind), tensor=_tensor(part), metadata=facts)
    return result
