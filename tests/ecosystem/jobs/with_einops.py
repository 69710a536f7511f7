import einops
import torch
from common import gradients, normal, seed_weights
from einops.layers.torch import EinMix, Rearrange, Reduce


def job_functions(folder):
    x = normal(2, 4, 6, 3).requires_grad_()
    packed, shapes = einops.pack([x, x[..., 0]], "b h *")
    results = [
        einops.rearrange(x, "b (h p) (w q) c -> b (h w) (p q c)", p=2, q=3),
        einops.rearrange([x[0], x[1]], "n ... c -> c n (...)"),
        einops.repeat(x, "b h w c -> b (h 2) w c n", n=2),
        einops.einsum(x, x, "b h w c, b k w c -> b h k"),
        *(einops.reduce(x, "b (h 2) w c -> b h c", how) for how in ("min", "max", "sum", "mean", "prod")),
        *einops.unpack(packed, shapes, "b h *"),
    ]
    sum(result.square().mean() for result in results).backward()
    return [results, x.grad, einops.reduce(x > 0, "b h w c -> b h w", "any"), einops.parse_shape(x, "b _ w _")]


def job_layers(folder):
    model = torch.nn.Sequential(
        Rearrange("b c (h p) w -> b (h w) (p c)", p=2),
        EinMix("b t c -> b t d", weight_shape="c d", bias_shape="d", c=6, d=4),
        Reduce("b t d -> b d", "max"),
    )
    output = seed_weights(model)(normal(2, 3, 4, 5))
    output.sum().backward()
    return [output, gradients(model), torch.jit.script(model)(normal(2, 3, 4, 5))]
