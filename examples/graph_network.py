"""A graph convolutional network (Kipf and Welling, 2017) finds communities from a few labelled members.

The graph is made here: most links stay within a community, and a node's own features say little about which is its.
The same network without the links shows how much of the result comes from them.

    python examples/graph_network.py
"""

import argparse

import minitorch_backends as mt
from minitorch_backends import nn
from minitorch_backends.nn import functional as F

COMMUNITIES, FEATURES = 5, 16
LINKS_PER_NODE, LINKS_WITHIN = 6, 0.8
LABELLED = 0.1


def make_graph(nodes: int) -> tuple[mt.Tensor, mt.Tensor, mt.Tensor]:
    """The links as two rows of nodes, each node's features, and its community."""
    community = mt.arange(nodes) % COMMUNITIES
    starts = mt.arange(nodes).repeat(LINKS_PER_NODE)
    members = mt.randint(nodes // COMMUNITIES, starts.shape) * COMMUNITIES + community[starts]
    ends = mt.where(mt.rand(starts.shape) < LINKS_WITHIN, members, mt.randint(nodes, starts.shape))
    features = 0.25 * mt.randn(COMMUNITIES, FEATURES)[community] + mt.randn(nodes, FEATURES)
    return mt.stack([starts, ends]), features, community


def adjacency(links: mt.Tensor, nodes: int) -> mt.Tensor:
    """Links both ways and from each node to itself, each divided by the root of the degrees at its ends."""
    places = mt.cat([links, links.flip(0), mt.arange(nodes).expand(2, nodes)], dim=1)
    counts = mt.sparse_coo_tensor(places, mt.ones(places.size(1)), (nodes, nodes))
    scale = mt.sparse.sum(counts, 1).to_dense().rsqrt()
    return (counts * scale[:, None] * scale).to_sparse_csr()


class GraphNetwork(nn.Module):
    """Each layer mixes a node's features, and then averages them over its neighbours."""

    def __init__(self, neighbours: mt.Tensor, width: int) -> None:
        super().__init__()
        self.register_buffer("neighbours", neighbours)
        self.first, self.second = nn.Linear(FEATURES, width), nn.Linear(width, COMMUNITIES)

    def forward(self, features: mt.Tensor) -> mt.Tensor:
        hidden = F.dropout(F.relu(self.neighbours @ self.first(features)), 0.5, self.training)
        return self.neighbours @ self.second(hidden)


def accuracy_after_training(model: GraphNetwork, features: mt.Tensor, community: mt.Tensor, steps: int) -> float:
    """Train on the first nodes, and test on the rest."""
    known = int(LABELLED * len(features))
    optimizer = mt.optim.Adam(model.parameters(), lr=0.02, weight_decay=5e-4)
    for step in range(1, steps + 1):
        loss = F.cross_entropy(model(features)[:known], community[:known])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 20 == 0:
            print(f"step {step}: loss {loss.item():.3f}")
    with mt.no_grad():
        return (model.eval()(features).argmax(1) == community)[known:].float().mean().item()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nodes", type=int, default=20_000)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--width", type=int, default=32)
    args = parser.parse_args(argv)
    if args.nodes < 100:
        parser.error("--nodes must be at least 100")

    mt.manual_seed(0)
    links, features, community = make_graph(args.nodes)
    for name, used in (("without", links[:, :0]), ("with", links)):
        model = GraphNetwork(adjacency(used, args.nodes), args.width)
        print(f"accuracy {name} the links: {accuracy_after_training(model, features, community, args.steps):.3f}")


if __name__ == "__main__":
    main()
