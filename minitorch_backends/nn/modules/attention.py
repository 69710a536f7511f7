"""Multi-head attention."""

from minitorch_backends.core import dtypes
from minitorch_backends.core.devices import DeviceLike
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.nn import init
from minitorch_backends.nn.functional.multihead import Heads, Masks, attend
from minitorch_backends.nn.modules.layer import Layer
from minitorch_backends.nn.modules.linear import NonDynamicallyQuantizableLinear as NonDynamicallyQuantizableLinear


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
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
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
        separate = None if self._qkv_same_embed_dim else (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
        output = self.out_proj
        heads = Heads(
            self.embed_dim, self.num_heads, self.in_proj_weight if separate is None else separate, self.in_proj_bias,
            output.weight, output.bias, self.bias_k, self.bias_v, self.add_zero_attn,
            self.dropout if self.training else 0.0,
        )  # fmt: skip
        masks = Masks(attn_mask, key_padding_mask, is_causal)
        out, weights = attend("MultiheadAttention", heads, query, key, value, masks, need_weights, self.batch_first)
        return out, weights.mean(-3) if weights is not None and average_attn_weights else weights
