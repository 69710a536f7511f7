"""Multi-head attention."""

import math
from collections.abc import Sequence

from minitorch_backends.core import dtypes
from minitorch_backends.core.devices import DeviceLike
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.functions.joining import cat
from minitorch_backends.nn import functional as F
from minitorch_backends.nn import init
from minitorch_backends.nn.modules.layer import Layer
from minitorch_backends.nn.modules.linear import Linear


class MultiheadAttention(Layer):
    """Projects queries, keys and values, attends with `num_heads` heads, and projects the result."""

    def __init__(
        self, embed_dim: int, num_heads: int, dropout: float = 0.0, bias: bool = True, add_bias_kv: bool = False,
        add_zero_attn: bool = False, kdim: int | None = None, vdim: int | None = None, batch_first: bool = False,
        device: DeviceLike = None, dtype: dtypes.dtype | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        if embed_dim < 1 or num_heads < 1:
            raise ValueError(f"MultiheadAttention: sizes must be positive, got {embed_dim} and {num_heads} heads")
        if embed_dim % num_heads:
            raise AssertionError(f"MultiheadAttention: embed_dim {embed_dim} does not divide into {num_heads} heads")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = embed_dim if kdim is None else kdim, embed_dim if vdim is None else vdim
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        self._qkv_same_embed_dim = joint = embed_dim == self.kdim == self.vdim
        self._add_parameter("in_proj_weight", (3 * embed_dim, embed_dim), device, dtype, joint)
        for name, width in (("q", embed_dim), ("k", self.kdim), ("v", self.vdim)):
            self._add_parameter(f"{name}_proj_weight", (embed_dim, width), device, dtype, not joint)
        self._add_parameter("in_proj_bias", (3 * embed_dim,), device, dtype, bias)
        self._add_parameter("bias_k", (1, 1, embed_dim), device, dtype, add_bias_kv)
        self._add_parameter("bias_v", (1, 1, embed_dim), device, dtype, add_bias_kv)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for name, parameter in self.named_parameters():
            if name.endswith("proj_weight"):
                init.xavier_uniform_(parameter)
            elif name.endswith("bias"):
                init.zeros_(parameter)
            elif name.startswith("bias_"):
                init.xavier_normal_(parameter)

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, key_padding_mask: Tensor | None = None,
        need_weights: bool = True, attn_mask: Tensor | None = None, average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:  # fmt: skip
        """The result, and the attention weights if they are needed, which is slower.

        A bool mask is true where attention is forbidden, and a float one is added to the scores. `is_causal` promises
        that `attn_mask` is the causal mask.
        """
        self._check_inputs(query, key, value)
        if is_causal and attn_mask is None:
            raise RuntimeError("MultiheadAttention: is_causal only describes attn_mask, which must be given too")
        q, k, v = map(self._batch_major, self._projections(query, key, value))
        mask = self._joint_mask(attn_mask, key_padding_mask, q, k.shape[1], query.ndim == 3)
        if self.bias_k is not None:
            k, v, mask = _with_extra_key(k, v, mask, self.bias_k, self.bias_v)
        if self.add_zero_attn:
            k, v, mask = _with_extra_key(k, v, mask, k.new_zeros(()), v.new_zeros(()))
        q, k, v = (x.unflatten(2, (self.num_heads, self.head_dim)).transpose(1, 2) for x in (q, k, v))
        dropout_p, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            scores = (q * self.head_dim**-0.5) @ k.mT
            weights = F.dropout((scores if mask is None else scores + mask.to(q.dtype)).softmax(-1), dropout_p)
            mixed = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
        else:
            causal = is_causal and key_padding_mask is None
            mixed = F.scaled_dot_product_attention(q, k, v, None if causal else mask, dropout_p, causal)
        if query.ndim == 2:
            return self._output(mixed[0].transpose(0, 1)), None if weights is None else weights[0]
        return self._output(mixed.transpose(1, 2) if self.batch_first else mixed.permute(2, 0, 1, 3)), weights

    def _output(self, heads: Tensor) -> Tensor:
        return F.linear(heads.flatten(-2), self.out_proj.weight, self.out_proj.bias)

    def _check_inputs(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        q, k, v = (list(require_tensor("MultiheadAttention", "each input", x).shape) for x in (query, key, value))
        found = f"got query {q}, key {k} and value {v}"
        if len(q) not in (2, 3) or len(k) != len(q) or k[:-1] != v[:-1] or q[-1] != self.embed_dim:
            raise AssertionError(
                f"MultiheadAttention: expected 2-D or 3-D inputs, {self.embed_dim} query features and a value for "
                f"each key, {found}"
            )
        if len(q) == 3 and q[not self.batch_first] != k[not self.batch_first]:
            raise RuntimeError(f"MultiheadAttention: batch sizes differ with batch_first={self.batch_first}, {found}")

    def _projections(self, query: Tensor, key: Tensor, value: Tensor) -> Sequence[Tensor]:
        joint, bias = self.in_proj_weight, self.in_proj_bias
        if joint is not None and query is key is value:
            return F.linear(query, joint, bias).chunk(3, -1)
        weights = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight) if joint is None else joint.chunk(3)
        return list(map(F.linear, (query, key, value), weights, [None] * 3 if bias is None else bias.chunk(3)))

    def _batch_major(self, x: Tensor) -> Tensor:
        return x.unsqueeze(0) if x.ndim == 2 else x if self.batch_first else x.transpose(0, 1)

    def _joint_mask(
        self, attn_mask: Tensor | None, padding: Tensor | None, q: Tensor, keys: int, batched: bool
    ) -> Tensor | None:
        """What to add to the `[N, heads, L, S]` scores."""
        batch, queries, _ = q.shape
        if attn_mask is not None:
            attn_mask = _additive("attn_mask", attn_mask, q)
            if attn_mask.shape == (each_head := (batch * self.num_heads, queries, keys)):
                attn_mask = attn_mask.unflatten(0, (batch, self.num_heads))
            elif attn_mask.shape != (queries, keys):
                raise RuntimeError(
                    f"MultiheadAttention: expected attn_mask of shape {[queries, keys]} or {list(each_head)}, got "
                    f"{list(attn_mask.shape)}"
                )
        if padding is None:
            return attn_mask
        padding = _additive("key_padding_mask", padding, q)
        if list(padding.shape) != (wanted := [batch, keys] if batched else [keys]):
            raise AssertionError(
                f"MultiheadAttention: expected key_padding_mask of shape {wanted}, got {list(padding.shape)}"
            )
        padding = padding.reshape(batch, 1, 1, keys)
        return padding if attn_mask is None else attn_mask + padding


def _additive(name: str, mask: Tensor, like: Tensor) -> Tensor:
    if require_tensor("MultiheadAttention", name, mask).is_floating_point():
        return mask
    if mask.dtype is not dtypes.bool:
        raise AssertionError(f"MultiheadAttention: {name} must hold bools or floats, got {mask.dtype}")
    return mask.new_zeros(mask.shape, dtype=like.dtype).masked_fill(mask, -math.inf)


def _with_extra_key(
    k: Tensor, v: Tensor, mask: Tensor | None, key: Tensor, value: Tensor
) -> tuple[Tensor, Tensor, Tensor | None]:
    """One more key and value at the end of every sequence, which no mask hides."""
    k, v = (cat([x, extra.to(x.dtype).expand(x.shape[0], 1, x.shape[2])], 1) for x, extra in ((k, key), (v, value)))
    return k, v, None if mask is None else F.pad(mask, (0, 1))
