import torch
from common import gradients, integers, normal, seed_weights


def job_pytorch_crf(folder):
    from torchcrf import CRF

    crf, scores = seed_weights(CRF(5, batch_first=True)), normal(3, 7, 5)
    mask = torch.arange(7) < torch.tensor([[7], [4], [2]])
    likelihood = crf(scores, integers(5, 3, 7), mask)
    likelihood.backward()
    return [likelihood, gradients(crf), crf.decode(scores, mask)]


def job_entmax(folder):
    import entmax

    results = []
    for function in (entmax.sparsemax, entmax.entmax15, entmax.entmax_bisect):
        scores = normal(4, 9).requires_grad_()
        weights = function(scores, dim=-1)
        results.append([weights, torch.autograd.grad(weights, scores, normal(4, 9, seed=1))])
    return [results, entmax.Entmax15Loss(k=3)(normal(4, 9), integers(9, 4))]


def job_rotary_embedding_torch(folder):
    from rotary_embedding_torch import RotaryEmbedding

    queries, keys = normal(1, 2, 6, 16), normal(1, 2, 6, 16, seed=1)
    return [
        RotaryEmbedding(8).rotate_queries_or_keys(queries, offset=3),
        RotaryEmbedding(8, use_xpos=True).rotate_queries_and_keys(queries, keys),
        RotaryEmbedding(4, freqs_for="pixel").get_axial_freqs(3, 4),
    ]


def job_pytorch_metric_learning(folder):
    from pytorch_metric_learning import losses, miners

    results, labels = {}, torch.arange(16) % 4
    for loss in (
        losses.TripletMarginLoss(), losses.NTXentLoss(), losses.SupConLoss(), losses.MultiSimilarityLoss(),
        losses.ContrastiveLoss(), losses.CircleLoss(), losses.ArcFaceLoss(4, 8), losses.ProxyAnchorLoss(4, 8),
    ):  # fmt: skip
        points = normal(16, 8).requires_grad_()
        value = seed_weights(loss)(points, labels)
        results[type(loss).__name__] = [value, torch.autograd.grad(value, points)]
    results["mined"] = [
        miner(normal(16, 8), labels) for miner in (miners.BatchHardMiner(), miners.MultiSimilarityMiner())
    ]
    return results
