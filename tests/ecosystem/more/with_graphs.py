import torch
from common import gradients, integers, normal, seed_weights


def job_torch_geometric(folder):
    from torch_geometric import data, loader, nn, utils

    graphs = [
        data.Data(normal(6, 4, seed=i), utils.to_undirected(integers(6, 2, 9, seed=i)), y=torch.tensor([i % 2]))
        for i in range(4)
    ]
    batch, results = next(iter(loader.DataLoader(graphs, batch_size=4))), {}
    for layer in (
        nn.GCNConv(4, 3), nn.GATConv(4, 3, heads=2), nn.SAGEConv(4, 3, aggr="max"), nn.GINConv(torch.nn.Linear(4, 3)),
        nn.TransformerConv(4, 3), nn.ChebConv(4, 3, 2),
    ):  # fmt: skip
        pooled = nn.global_mean_pool(seed_weights(layer)(batch.x, batch.edge_index), batch.batch)
        torch.nn.functional.cross_entropy(pooled, batch.y).backward()
        results[type(layer).__name__] = [pooled, gradients(layer)]
    model = seed_weights(nn.GCN(4, 8, 2, 2))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(5):
        optimizer.zero_grad()
        logits = nn.global_max_pool(model(batch.x, batch.edge_index), batch.batch)
        torch.nn.functional.cross_entropy(logits, batch.y).backward()
        optimizer.step()
    results["trained"] = logits
    results["dense"] = utils.to_dense_adj(batch.edge_index, batch.batch)
    results["sparse"] = model(batch.x, utils.to_torch_csr_tensor(batch.edge_index, size=(24, 24)))
    return results
