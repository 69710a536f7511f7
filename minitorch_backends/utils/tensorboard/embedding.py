"""The files of TensorBoard's projector."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from minitorch_backends.utils.tensorboard import pictures, protos


def _write_table(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows), encoding="utf-8")


def write(
    log_dir: str, tag: str, step: int, mat: Any, metadata: Any, label_img: Any, header: Sequence[str] | None
) -> Any:
    """Write the vectors, their labels and their pictures, and return the entry for the projector's configuration."""
    if (vectors := pictures.as_array(mat)).ndim != 2:
        raise AssertionError(f"add_embedding: mat must have a row for each point, got shape {list(vectors.shape)}")
    for name, given in (("labels", metadata), ("images", label_img)):
        if given is not None and len(given) != len(vectors):
            raise AssertionError(f"add_embedding: there are {len(vectors)} points, but {len(given)} {name}")
    if header is not None and metadata is not None and any(len(row) != len(header) for row in metadata):
        raise AssertionError(f"add_embedding: each row of metadata needs the {len(header)} columns of the header")
    escaped = tag.replace("%", "%25").replace("/", "%2f").replace("\\", "%5c")
    place = f"{step:05}/{escaped}"
    (folder := Path(log_dir, place)).mkdir(parents=True, exist_ok=True)
    entry = protos.projector.EmbeddingInfo(tensor_name=f"{tag}:{step:05}", tensor_path=f"{place}/tensors.tsv")
    _write_table(folder / "tensors.tsv", vectors.tolist())
    if metadata is not None:
        _write_table(folder / "metadata.tsv", ([row] for row in metadata) if header is None else [header, *metadata])
        entry.metadata_path = f"{place}/metadata.tsv"
    if label_img is not None:
        images, side = pictures.pixels(label_img, "NCHW"), math.ceil(math.sqrt(len(vectors)))
        pictures.picture(pictures.grid(images, side, side), "HWC").save(folder / "sprite.png")
        entry.sprite.image_path = f"{place}/sprite.png"
        entry.sprite.single_image_dim.extend([images.shape[2], images.shape[1]])
    return entry
