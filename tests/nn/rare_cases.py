"""Calls of the rarer functions in `nn.functional`, and with those of `cases` the tables of all."""

import itertools

import numpy as np

from tests.nn import cases
from tests.nn.cases import REDUCTIONS, SPATIAL, Call, Constant, classes, floats, grid, positive


def signs(*shape):
    return Constant(np.sign(floats(*shape, seed=5)))


def _layers():
    x = floats(2, 6, 3)
    yield from (Call("rrelu", x, *options) for options in [(), (0.2, 0.2, True)])
    for name, options in itertools.product(["alpha_dropout", "feature_alpha_dropout"], [(), (0.0, True), (1.0, True)]):
        yield Call(name, x, *options)
    yield from (Call(name, x, 2) for name in ("channel_shuffle", "native_channel_shuffle"))
    yield from (Call("local_response_norm", floats(2, 5, *rest), size, 0.5) for rest, size in [((3,), 2), ((2, 2), 3)])
    yield from (Call("pdist", floats(4, 3), p) for p in (2, 1, 3.5, float("inf")))
    yield Call("conv_tbc", floats(5, 2, 3), floats(2, 3, 4), floats(4), 1)
    yield from (Call(name, floats(1, 2, 3, 3), 5) for name in ("upsample", "upsample_nearest", "upsample_bilinear"))
    ends = Constant(np.array([4, 8], np.int32))
    yield Call("grouped_mm", floats(8, 8), floats(2, 8, 8), offs=ends)
    yield Call("grouped_mm", floats(2, 8, 8), floats(2, 8, 8, seed=1))


def _pooling():
    for rank, sizes in SPATIAL.items():
        x = floats(2, 2, *sizes)
        for options in [(2, 2), (4, 3, 2, True), (float("inf"), 2)]:
            yield from (Call(f"lp_pool{rank}d", image, *options) for image in (x, x[0]))
        yield Call(f"max_pool{rank}d_with_indices", x, 2)
        yield Call(f"adaptive_max_pool{rank}d_with_indices", x, 3)
        pooled = floats(2, 2, *(2,) * rank)
        places = np.broadcast_to(np.arange(2**rank).reshape((2,) * rank)[::-1] * 2, pooled.shape).copy()
        yield Call(f"max_unpool{rank}d", pooled, places, 2)
        yield Call(f"max_unpool{rank}d", pooled[0], places[0], 3, 3, 1, (5,) * rank)
        for suffix, size in itertools.product(["", "_with_indices"] * (rank > 1), [(2,), (None, (0.55,) * rank)]):
            yield Call(
                f"fractional_max_pool{rank}d{suffix}", x, 2, *size, _random_samples=Constant(positive(2, 2, rank))
            )


def _grids():
    modes = grid(mode=["bilinear", "nearest", "bicubic"], padding_mode=["zeros", "border", "reflection"])
    for options, aligned in itertools.product(modes, [False, True]):
        for sizes in [(4, 5), (1, 2)] + [(3, 4, 2)] * (options["mode"] != "bicubic"):
            points = floats(2, *(3,) * len(sizes), len(sizes), low=-3, high=3) ** 3 / 6
            yield Call("grid_sample", floats(2, 3, *sizes), points, **options, align_corners=aligned)
    yield Call("grid_sample", floats(0, 3, 2, 2), floats(0, 3, 3, 2), align_corners=False)
    for sizes, aligned in itertools.product([(3, 4), (1, 2), (2, 3, 4)], [False, True]):
        yield Call("affine_grid", floats(2, len(sizes), len(sizes) + 1), (2, 1, *sizes), aligned)


def _bags():
    items, table, offsets = classes(7), floats(4, 3), Constant(np.array([0, 3, 3, 7]))
    for options in grid(mode=["mean", "sum", "max"], padding_idx=[None, -2]):
        yield from (
            Call("embedding_bag", items, table, offsets, include_last_offset=n, **options) for n in (False, True)
        )
        yield Call("embedding_bag", classes(3, 4), table, **options)
    yield Call("embedding_bag", items, table, offsets, mode="sum", per_sample_weights=floats(7))


def _losses():
    x, y, z, weight = floats(5, 4), floats(5, 4, seed=1), floats(5, 4, seed=2), Constant(positive(4))
    labels = np.array([[3, 0, -1, 1], [0, 1, 2, 3], [-1, 0, 0, 0], [2, 2, -1, -1], [1, -1, 3, 3]])
    frames, spelled = floats(6, 3, 4, low=-3, high=0), Constant(np.array([[1, 1, 2], [3, 2, 0], [0, 0, 0]]))
    for options in REDUCTIONS:
        yield Call("cosine_embedding_loss", x, y, signs(5), -0.3, **options)
        yield Call("cosine_embedding_loss", x[0], y[0], signs(), **options)
        yield Call("hinge_embedding_loss", x, signs(5, 4), 0.5, **options)
        yield Call("soft_margin_loss", x, signs(5, 4), **options)
        yield Call("multilabel_soft_margin_loss", x, positive(5, 4), weight, **options)
        yield from (Call("multi_margin_loss", x, classes(5), *rest, **options) for rest in [(), (2, 0.5, weight)])
        yield Call("multi_margin_loss", x[0], classes(), **options)
        yield from (Call("multilabel_margin_loss", *pair, **options) for pair in [(x, labels), (x[0], labels[0])])
        yield Call("poisson_nll_loss", x, positive(5, 4) * 4, full=True, **options)
        yield Call("poisson_nll_loss", positive(5, 4), y, False, **options)
        for spread in (positive(5, 4), positive(5), positive(5, 1), 0.5):
            yield Call("gaussian_nll_loss", x, y, spread, True, **options)
        yield Call("triplet_margin_with_distance_loss", x, y, z, swap=True, **options)
        yield Call("linear_cross_entropy", x, floats(4, 4), classes(5), linear_bias=floats(4), weight=weight, **options)
        yield Call("linear_cross_entropy", x, floats(4, 2, 4), classes(5, 2), label_smoothing=0.1, **options)
        yield Call("ctc_loss", frames, spelled, (6, 4, 3), (3, 2, 0), **options)
        yield Call(
            "ctc_loss", frames, Constant(np.array([0, 0, 1, 2])), (2, 6, 0), (2, 2, 0), 3, zero_infinity=True, **options
        )
        yield Call(
            "ctc_loss",
            frames[:, 0],
            Constant(np.array([1, 2])),
            Constant(np.array(5)),
            Constant(np.array(2)),
            **options,
        )


def _attention():
    x, memory, name = floats(3, 2, 4), floats(5, 2, 4), "multi_head_attention_forward"
    packed, output = (4, 2, floats(12, 4) / 2, floats(12)), (0.0, floats(4, 4), floats(4))
    for options in grid(need_weights=[True, False]):
        extras = floats(1, 1, 4), floats(1, 1, 4, seed=1), True
        yield Call(name, x, memory, memory, *packed, *extras, *output, attn_mask=Constant(floats(4, 3, 5)), **options)
        static = {"static_k": floats(4, 6, 2), "static_v": floats(4, 6, 2, seed=1)}
        yield Call(name, x, memory, memory, *packed, None, None, False, *output, **static, **options)


RARE = [call for family in (_layers, _pooling, _grids, _bags, _losses, _attention) for call in family()]
CALLS = cases.CALLS + RARE
FIRST_CALLS = list({call.name: call for call in reversed(CALLS)}.values())[::-1]

_IMAGE, _X, _FRAMES = floats(1, 2, 4, 4), floats(3, 4), floats(4, 1, 3)
REFUSALS = [
    *cases.REFUSALS,
    (ValueError, Call("grid_sample", _IMAGE, floats(1, 2, 2, 2), "linear")),
    (RuntimeError, Call("grid_sample", _IMAGE, floats(2, 2, 2, 2), align_corners=True)),
    (RuntimeError, Call("grid_sample", _IMAGE, floats(1, 2, 2, 3), align_corners=True)),
    (RuntimeError, Call("grid_sample", _IMAGE[None], floats(1, 2, 2, 2, 3), "bicubic", align_corners=True)),
    (ValueError, Call("affine_grid", floats(1, 3, 3), (1, 1, 2, 2), True)),
    (NotImplementedError, Call("affine_grid", floats(1, 1, 2), (1, 1, 2), True)),
    (RuntimeError, Call("ctc_loss", _FRAMES, classes(1, 2, count=3), (5,), (2,))),
    (RuntimeError, Call("ctc_loss", _FRAMES, classes(1, 2, count=3), (4,), (3,))),
    (RuntimeError, Call("ctc_loss", _FRAMES, classes(1, 2, count=3), (4,), (2,), 3)),
    (ValueError, Call("embedding_bag", classes(3), _X.T)),
    (ValueError, Call("embedding_bag", classes(2, 3), _X.T, mode="min")),
    (RuntimeError, Call("embedding_bag", classes(3), _X.T, np.array([1, 2]))),
    (RuntimeError, Call("embedding_bag", classes(3), _X.T, np.array([0, 4]))),
    (RuntimeError, Call("embedding_bag", classes(2, 3) + 4, _X.T)),
    (NotImplementedError, Call("embedding_bag", classes(2, 3), _X.T, per_sample_weights=floats(2, 3))),
    (RuntimeError, Call("max_unpool2d", _IMAGE, classes(1, 2, 4, 4) + 64, 2)),
    (ValueError, Call("max_unpool2d", _IMAGE, classes(1, 2, 4, 4), 2, output_size=(10, 8))),
    (ValueError, Call("fractional_max_pool2d", _IMAGE, 2)),
    (RuntimeError, Call("fractional_max_pool2d", _IMAGE, 2, 4)),
    (RuntimeError, Call("channel_shuffle", _IMAGE, 3)),
    (ValueError, Call("local_response_norm", _X, 2)),
    (RuntimeError, Call("pdist", _IMAGE)),
    (RuntimeError, Call("rrelu", _X, 0.5, 0.1)),
    (ValueError, Call("alpha_dropout", _X, 1.5)),
    (ValueError, Call("gaussian_nll_loss", _X, _X, _X)),
    (ValueError, Call("gaussian_nll_loss", _X, _X, positive(3, 2))),
    (ValueError, Call("multi_margin_loss", _X, classes(3), 3)),
    (RuntimeError, Call("multi_margin_loss", _X, classes(3) + 4)),
    (RuntimeError, Call("multilabel_margin_loss", _X, classes(3))),
    (RuntimeError, Call("cosine_embedding_loss", _X, _X, _X)),
    (RuntimeError, Call("linear_cross_entropy", _X, floats(2, 3), classes(3))),
]
