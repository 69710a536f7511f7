"""Tables of learned vectors."""

from typing import ClassVar, Self, cast

from minitorch_backends.core import dtypes
from minitorch_backends.core.devices import DeviceLike
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.nn import functional as F
from minitorch_backends.nn.modules.layer import Layer
from minitorch_backends.nn.modules.linear import Embedding as Embedding


class EmbeddingBag(Layer):
    """A table of learned vectors that are read in bags. See `functional.embedding_bag`."""

    _shown_unless: ClassVar = {
        "max_norm": None, "norm_type": 2, "scale_grad_by_freq": False, "mode": None, "padding_idx": None,
    }  # fmt: skip

    def __init__(
        self, num_embeddings: int, embedding_dim: int, max_norm: float | None = None, norm_type: float = 2.0,
        scale_grad_by_freq: bool = False, mode: str = "mean", sparse: bool = False, _weight: Tensor | None = None,
        include_last_offset: bool = False, padding_idx: int | None = None, device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        # Code that looks for an `Embedding` must not find this layer, so it borrows from one and is not one.
        table = Embedding(
            num_embeddings, embedding_dim, padding_idx, sparse=sparse, _weight=_weight, device=device, dtype=dtype
        )
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.weight, self.padding_idx = table.weight, table.padding_idx
        self.max_norm, self.norm_type, self.scale_grad_by_freq = max_norm, norm_type, scale_grad_by_freq
        self.mode, self.sparse, self.include_last_offset = mode, sparse, include_last_offset

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, max_norm: float | None = None, norm_type: float = 2.0,
        scale_grad_by_freq: bool = False, mode: str = "mean", sparse: bool = False, include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:  # fmt: skip
        """A layer whose table is this matrix."""
        if require_tensor("from_pretrained", "embeddings", embeddings).ndim != 2:
            raise AssertionError(f"from_pretrained: expected a matrix, got shape {list(embeddings.shape)}")
        (rows, width), settings = embeddings.shape, (max_norm, norm_type, scale_grad_by_freq, mode, sparse)
        return cls(rows, width, *settings, embeddings, include_last_offset, padding_idx).requires_grad_(not freeze)

    def reset_parameters(self) -> None:
        Embedding.reset_parameters(cast(Embedding, self))

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        return F.embedding_bag(
            input, self.weight, offsets, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse,
            per_sample_weights, self.include_last_offset, self.padding_idx,
        )  # fmt: skip

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, {super().extra_repr()}"
