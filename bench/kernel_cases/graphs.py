"""Sums over the edges of a graph, whose rows are compressed: `starts[v]..starts[v + 1]` are the edges into `v`."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .case import Arguments, Case, normal


def edges(nodes: int, degree: int) -> tuple[Tensor, Tensor]:
    """The starts and the sources, with no edge twice."""
    pairs = torch.randint(nodes * nodes, (nodes * degree,)).unique()
    return torch.searchsorted(pairs, nodes * torch.arange(nodes + 1)), pairs % nodes


BAG = """
#[grad(table, weights)]
fn bag<T: Float>(table: T[V, D], ids: i64[E], offsets: i64[R], weights: T[E]) -> T[R - 1, D] {
    out[b in 0..R - 1, d] = sum(e in offsets[b]..offsets[b + 1] => weights[e] * table[ids[e], d]);
}
"""


def bag_inputs(rows: int, width: int, bags: int, mean: int) -> Arguments:
    offsets = F.pad(torch.randint(2 * mean + 1, (bags,)).cumsum(0), (1, 0))
    return normal(rows, width), torch.randint(rows, (int(offsets[-1]),)), offsets, normal(int(offsets[-1]))


def embedding_bag(table: Tensor, ids: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
    return F.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True)


def sparse_inputs(nodes: int, degree: int, width: int) -> Arguments:
    starts, columns = edges(nodes, degree)
    return normal(nodes, width), columns, starts, torch.randn(len(columns))


def sparse_product(dense: Tensor, columns: Tensor, starts: Tensor, entries: Tensor) -> Tensor:
    with torch.sparse.check_sparse_tensor_invariants(enable=False):
        matrix = torch.sparse_csr_tensor(starts, columns, entries, (len(dense), len(dense)))
    product: Tensor = torch.sparse.mm(matrix, dense, reduce="sum")
    return product


ATTENTION = """
#[grad(features, sending, receiving)]
fn graph_attention<T: Float>(
    features: T[V, D], starts: i64[V + 1], sources: i64[E], sending: T[D], receiving: T[D],
) -> T[V, D] {
    let sent[v] = sum(d => features[v, d] * sending[d]);
    let received[v] = sum(d => features[v, d] * receiving[d]);
    let degree[v in 0..V] = starts[v + 1] - starts[v];
    let source[v in 0..V, k in 0..degree[v]] = sources[starts[v] + k];
    let raw[v, k] = sent[source[v, k]] + received[v];
    let logit[v, k] = if raw[v, k] > 0 { raw[v, k] } else { 0.2 * raw[v, k] };
    let peak[v] = max(k => logit[v, k]);
    let odds[v, k] = exp(logit[v, k] - peak[v]);
    let all_odds[v] = sum(k => odds[v, k]);
    out[v, d] = sum(k => odds[v, k] / all_odds[v] * features[source[v, k], d]);
}
"""


def attention_inputs(nodes: int, degree: int, width: int) -> Arguments:
    return normal(nodes, width), *edges(nodes, degree), normal(width, scale=0.2), normal(width, scale=0.2)


def graph_attention(features: Tensor, starts: Tensor, sources: Tensor, sending: Tensor, receiving: Tensor) -> Tensor:
    targets, zeros = torch.repeat_interleave(starts.diff(), output_size=len(sources)), features.new_zeros(len(features))
    logits = F.leaky_relu((features @ sending)[sources] + (features @ receiving)[targets], 0.2)
    odds = (logits - zeros.scatter_reduce(0, targets, logits.detach(), "amax", include_self=False)[targets]).exp()
    return embedding_bag(features, sources, starts, odds / zeros.index_add(0, targets, odds)[targets])


PAGERANK = """
#[grad(scores)]
fn personalised_pagerank<T: Float>(scores: T[V, C], starts: i64[V + 1], sources: i64[E]) -> T[V, C] {
    let degree[v in 0..V] = starts[v + 1] - starts[v];
    let norm[v] = 1 / sqrt(degree[v] + 1);
    let source[v in 0..V, k in 0..degree[v]] = sources[starts[v] + k];
    let weight[v, k] = 0.9 * norm[v] * norm[source[v, k]];
    let one_hop[v, c] = 0.1 * scores[v, c] + sum(k => weight[v, k] * scores[source[v, k], c]);
    let two_hops[v, c] = 0.1 * scores[v, c] + sum(k => weight[v, k] * one_hop[source[v, k], c]);
    out[v, c] = 0.1 * scores[v, c] + sum(k => weight[v, k] * two_hops[source[v, k], c]);
}
"""


def personalised_pagerank(scores: Tensor, starts: Tensor, sources: Tensor) -> Tensor:
    norm, ranks = (starts.diff() + 1).to(scores.dtype).rsqrt(), scores
    weights = 0.9 * norm.repeat_interleave(starts.diff(), output_size=len(sources)) * norm[sources]
    for _ in range(3):
        ranks = 0.1 * scores + sparse_product(ranks, sources, starts, weights)
    return ranks


CASES = [
    Case("embedding_bag", BAG, embedding_bag, bag_inputs, (50_000, 128, 4096, 20), (30, 9, 7, 3)),
    Case("csr_matmul_large", BAG, sparse_product, sparse_inputs, (200_000, 10, 64), (20, 3, 9)),
    Case("graph_attention", ATTENTION, graph_attention, attention_inputs, (20_000, 12, 64), (20, 3, 9)),
    Case(
        "personalised_pagerank",
        PAGERANK,
        personalised_pagerank,
        lambda nodes, degree, classes: (normal(nodes, classes), *edges(nodes, degree)),
        (20_000, 10, 40),
        (20, 3, 9),
    ),
]
