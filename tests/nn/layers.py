"""Every layer of `nn`, with its arguments and inputs. Each runs on any framework with PyTorch's names."""

import itertools
from dataclasses import dataclass

import numpy as np

from tests.nn.cases import SPATIAL, Call, Constant, classes, floats, grid, positive


@dataclass(frozen=True, repr=False)
class Case:
    """A layer and its inputs. With `pair`, the inputs after the first are one tuple, as an LSTM's state is."""

    layer: Call
    inputs: Call
    pair: bool = False

    def __repr__(self):
        return f"{self.layer!r}{self.inputs!r}"

    def build(self, T):
        args, kwargs = self.layer.arguments(T, [])
        args = [Case(value, self.inputs).build(T) if isinstance(value, Call) else value for value in args]
        return getattr(T.nn, self.layer.name)(*args, **kwargs)

    def run(self, T, module, tensors):
        args, kwargs = self.inputs.arguments(T, tensors)
        return module(args[0], tuple(args[1:])) if self.pair else module(*args, **kwargs)


def on(layer, *inputs, **options):
    return Case(layer, Call("", *inputs, **options))


def _simple():
    names = "ReLU ReLU6 SiLU SELU Mish Hardswish Hardsigmoid LeakyReLU ELU CELU Hardtanh Sigmoid Tanh LogSigmoid"
    names += " Softsign Tanhshrink GELU GLU Softplus Hardshrink Softshrink PReLU Identity Flatten"
    for layer in [
        *map(Call, names.split()), Call("LeakyReLU", 0.3), Call("ELU", 2), Call("CELU", 2), Call("Hardtanh", 0, 0.5),
        Call("Threshold", 0.5, 2), Call("GELU", "tanh"), Call("Softplus", 3, 2), Call("PReLU", 3, 0.1),
        Call("Softmax", 0), Call("Softmin", 1), Call("LogSoftmax", -1), Call("Flatten", 0, 1), Call("GLU", 0),
        Call("Unflatten", 2, (2, -1)), Call("Linear", 4, 5), Call("Linear", 4, 1, False), Call("Dropout", 1.0),
        Call("Dropout1d", 1.0), Call("LayerNorm", 4), Call("LayerNorm", (3, 4), 0.1, bias=False),
        Call("LayerNorm", 4, elementwise_affine=False), Call("RMSNorm", 4), Call("RMSNorm", [3, 4], 0.1, False),
        Call("GroupNorm", 3, 3), Call("GroupNorm", 1, 3, affine=False),
        Call("Sequential", Call("Linear", 4, 2), Call("Tanh")),
    ]:  # fmt: skip
        yield on(layer, floats(2, 3, 4))
    yield on(Call("Bilinear", 3, 2, 4), floats(5, 3), floats(5, 2))
    yield from (on(Call("Embedding", 4, 3, *args), classes(2, 5)) for args in [(), (-1,), (None, 0.5, 1.0, True)])


def _images():
    for layer in [
        Call("Dropout2d", 1.0), Call("Dropout3d", 1.0), Call("Upsample", scale_factor=2), Call("Unfold", 2, 1, 1, 2),
        Call("Upsample", (5, 3), mode="bilinear", align_corners=True), Call("UpsamplingNearest2d", 7),
        Call("UpsamplingBilinear2d", None, 1.5), Call("PixelShuffle", 2), Call("PixelUnshuffle", 2),
    ]:  # fmt: skip
        yield on(layer, floats(2, 4, 4, 6))
    yield on(Call("Fold", (3, 4), 2, 1, 1, 2), floats(2, 8, 6))
    yield on(Call("BatchNorm1d", 3), floats(5, 3))
    yield on(Call("ConvTranspose2d", 2, 3, 3, 3, 1), floats(1, 2, 3, 3), output_size=(1, 3, 8, 9))
    for rank, sizes in SPATIAL.items():
        for name, *args in [
            ("Conv", 4, 6, 3), ("Conv", 4, 6, 2, 2, 1, 2, 2, False), ("ConvTranspose", 4, 6, 3),
            ("ConvTranspose", 4, 2, 2, 3, 1, 2, 2, False, 2), ("MaxPool", 2), ("MaxPool", 3, 2, 1, 1, True, True),
            ("AvgPool", 2), ("AvgPool", 3, 2, 1, True, False), ("AdaptiveAvgPool", 3), ("AdaptiveMaxPool", 3, True),
            ("BatchNorm", 4), ("BatchNorm", 4, 0.1, None), ("BatchNorm", 4, 1e-5, 0.5, False, False),
            ("InstanceNorm", 4), ("InstanceNorm", 4, 1e-3, 0.3, True, True), ("ZeroPad", 1), ("ConstantPad", 2, 0.5),
            ("ReflectionPad", (2, 1) * rank), ("ReplicationPad", 2), ("CircularPad", 1),
            ("Conv", 4, 2, (3, 2, 1)[:rank], 1, (2, 0, 1)[:rank], 1, 1, True, "reflect"),
            ("Conv", 4, 2, 2, 1, "same", 3, 1, True, "circular"),
            ("Conv", 4, 2, 2, 1, "valid", 1, 1, True, "replicate"),
        ]:  # fmt: skip
            yield on(Call(f"{name}{rank}d", *args), floats(2, 4, *sizes))
        yield on(Call(f"InstanceNorm{rank}d", 4, affine=True), floats(4, *sizes))


def _losses():
    x, y, p, weight = floats(5, 4), floats(5, 4, seed=1), positive(5, 4), Constant(positive(4))
    for options in ({}, {"reduction": "none"}):
        yield from (on(Call(name, **options), x, y) for name in ("MSELoss", "L1Loss"))
        yield on(Call("SmoothL1Loss", beta=0.5, **options), x, y)
        yield on(Call("HuberLoss", delta=0.5, **options), x, y)
        yield on(Call("KLDivLoss", log_target=bool(options), **options), x, p)
        yield on(Call("BCELoss", weight, **options), p, positive(5, 4, seed=1))
        yield on(Call("BCEWithLogitsLoss", weight, pos_weight=Constant(positive(4, seed=1)), **options), x, p)
        yield on(Call("NLLLoss", weight, ignore_index=0, **options), x, classes(5))
        yield on(Call("CrossEntropyLoss", weight, ignore_index=0, label_smoothing=0.1, **options), x, classes(5))
        yield on(Call("MarginRankingLoss", 0.2, **options), x, y, Constant(np.sign(p - 0.5)))
        yield on(Call("TripletMarginLoss", 2.0, 1, swap=True, **options), x, y, p)
    yield on(Call("CosineSimilarity", 0), x, y)
    yield on(Call("PairwiseDistance", 1, keepdim=True), x, y)


def _recurrent():
    variants = [{}, {"num_layers": 2, "bidirectional": True, "batch_first": True}, {"bias": False}]
    variants.append({"num_layers": 2, "dropout": 1.0})
    extra = [("RNN", {"nonlinearity": "relu"}), ("LSTM", {"proj_size": 2, "num_layers": 2, "bidirectional": True})]
    for name, options in [*itertools.product(["LSTM", "GRU", "RNN"], variants), *extra]:
        layer, depth = Call(name, 4, 3, **options), options.get("num_layers", 1) * (1 + ("bidirectional" in options))
        yield on(layer, floats(5, 5, 4))
        for batch in [(5,), ()]:
            state = [floats(depth, *batch, options.get("proj_size", 3)), floats(depth, *batch, 3, seed=1)]
            yield Case(layer, Call("", floats(5, *batch, 4), *state[: 1 + (name == "LSTM")]), name == "LSTM")
    for name in ("LSTM", "GRU", "RNN"):
        yield from (on(Call(name, 4, 3), floats(*shape)) for shape in [(1, 2, 4), (2, 0, 4)])
        yield on(Call(f"{name}Cell", 4, 3), floats(2, 4))
        for batch, bias in [((2,), False), ((), True)]:
            state = [floats(*batch, 3, seed=seed) for seed in range(1 + (name == "LSTM"))]
            yield Case(Call(f"{name}Cell", 4, 3, bias), Call("", floats(*batch, 4), *state), name == "LSTM")
    yield on(Call("RNNCell", 4, 3, nonlinearity="relu"), floats(2, 4))


def _attention():
    q, k, v = floats(3, 2, 4), floats(5, 2, 4), floats(5, 2, 4, seed=1)
    padding, causal = np.arange(5) >= np.array([[5], [3]]), np.triu(np.ones((3, 3), bool), 1)
    masks = [
        {}, {"key_padding_mask": padding, "attn_mask": np.eye(3, 5, 1, bool)}, {"attn_mask": floats(4, 3, 5)},
        {"key_padding_mask": floats(2, 5), "average_attn_weights": False},
    ]  # fmt: skip
    for weights in grid(need_weights=[True, False]):
        yield from (on(Call("MultiheadAttention", 4, 2), q, k, v, **mask, **weights) for mask in masks)
        yield on(Call("MultiheadAttention", 4, 2, 0.0, False, True, True), q, k, v, **masks[1], **weights)
        yield on(Call("MultiheadAttention", 4, 1, kdim=2, vdim=3), q, k[..., :2], v[..., :3], **weights)
        yield on(Call("MultiheadAttention", 4, 2), q[:, 0], k[:, 0], v[:, 0], padding[1], **weights)
        yield on(Call("MultiheadAttention", 4, 2, batch_first=True), k, k[:, :1], v[:, :1], **weights)
        yield on(Call("MultiheadAttention", 4, 2), q, k[:3], v[:3], attn_mask=causal, is_causal=True, **weights)
        yield on(Call("MultiheadAttention", 4, 2, 1.0), q, k, v, **weights)
    for options in [{}, {"norm_first": True, "activation": "gelu", "bias": False, "layer_norm_eps": 0.1}]:
        encoder, decoder = (Call(f"Transformer{kind}Layer", 4, 2, 6, 0.0, **options) for kind in ("Encoder", "Decoder"))
        yield on(encoder, k, floats(5, 5) > 1, padding)
        yield on(decoder, q, k, causal, np.eye(3, 5, 1, bool), padding[:, 1:4], padding)
        yield on(Call("TransformerEncoder", encoder, 2, Call("LayerNorm", 4)), q, causal, is_causal=True)
        yield on(Call("TransformerDecoder", decoder, 2), q, k, causal, memory_key_padding_mask=padding)
        yield on(Call("Transformer", 4, 2, 1, 2, 6, 0.0, **options), k, q, None, causal, None, padding, None, padding)
    yield on(Call("Transformer", 4, 2, 1, 1, 6, 0.0, batch_first=True), floats(2, 5, 4), floats(2, 3, 4))
    yield on(Call("TransformerEncoderLayer", 4, 2, 6, 0.0), floats(5, 4))


def _rare():
    image, x, y, signs = floats(2, 4, 4, 6), floats(5, 4), floats(5, 4, seed=1), Constant(np.sign(floats(5, 4, seed=2)))
    for layer in [
        Call("RReLU", 0.2, 0.2), Call("Softmax2d"), Call("AlphaDropout", 1.0), Call("FeatureAlphaDropout", 1.0),
        Call("ChannelShuffle", 2), Call("LocalResponseNorm", 2, 0.5),
    ]:  # fmt: skip
        yield on(layer, image)
    for rank, sizes in SPATIAL.items():
        yield on(Call(f"LPPool{rank}d", 2, 2), floats(2, *sizes))
        yield on(Call(f"MaxUnpool{rank}d", 3), floats(2, *(1,) * rank), classes(2, *(1,) * rank, count=3))
        if rank > 1:
            samples = Constant(positive(1, 2, rank))
            yield on(Call(f"FractionalMaxPool{rank}d", 2, None, 0.55, True, samples), floats(2, *sizes))
    yield on(Call("EmbeddingBag", 4, 3, 0.5, mode="max", padding_idx=1), classes(2, 5))
    yield on(Call("EmbeddingBag", 4, 3, mode="sum"), classes(5), np.array([0, 2]), floats(5))
    for rows in [(9,), ()]:
        yield on(Call("AdaptiveLogSoftmaxWithLoss", 8, 9, [3, 5], 2.0, True), floats(*rows, 8), classes(*rows, count=9))
    yield on(Call("CTCLoss", 3, "sum"), floats(5, 2, 4), classes(2, 2, count=3), (5, 4), (2, 1))
    yield on(Call("CosineEmbeddingLoss", 0.1), x, y, Constant(signs.array[:, 0]))
    yield on(Call("GaussianNLLLoss", full=True), x, y, positive(5, 4))
    for name in ("HingeEmbeddingLoss", "SoftMarginLoss", "MultiLabelSoftMarginLoss", "PoissonNLLLoss"):
        yield on(Call(name), x, signs)
    yield from (on(Call(name), x, classes(5)) for name in ("MultiMarginLoss", "NLLLoss2d"))
    yield on(Call("LinearCrossEntropyLoss", 4, 4, bias=True), x, classes(5))
    yield on(Call("MultiLabelMarginLoss"), x, classes(5, 4) - 1)
    yield on(Call("TripletMarginWithDistanceLoss", margin=2.0), x, y, positive(5, 4))


LAYERS = [case for family in (_simple, _images, _losses, _recurrent, _attention, _rare) for case in family()]
