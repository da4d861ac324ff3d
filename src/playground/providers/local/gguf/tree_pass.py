"""A pass over a tree of tokens. Each leaf is a llama.cpp sequence, which its ancestors join."""

from collections.abc import Callable, Mapping, Sequence

from playground.providers.local.decoding.prefix_tree import Node
from playground.providers.local.gguf.context import Entry, LlamaSequence
from playground.sampling.sampler import Logits


def read_tree(
    trunk: LlamaSequence,
    nodes: Sequence[Node],
    rows: Sequence[int],
    ends: Mapping[LlamaSequence, int],
    abandoned: Callable[[], bool],
) -> Logits:
    context, paths, wanted = trunk.context, _paths_to_leaves(nodes), set(rows)
    members = [*dict.fromkeys([trunk, *ends])]
    own = dict(zip(members, context.admit(members, len(nodes), len(paths)), strict=True))
    with context.spare_slots(len(paths)) as leaves:
        slots: list[list[int]] = [[] for _ in nodes]
        for leaf, path in zip(leaves, paths, strict=True):
            context.share(own[trunk], leaf, nodes[path[0]].depth)
            for place in path:
                slots[place].append(leaf)
        entries = [Entry(*node, slots[at], at in wanted) for at, node in enumerate(nodes)]
        logits = context.decode(entries, abandoned)
        for sequence, end in ends.items():
            sequence.length = nodes[end].depth + 1
            context.share(slots[end][0], own[sequence], sequence.length)
    return logits


def _paths_to_leaves(nodes: Sequence[Node]) -> list[list[int]]:
    """Return the places of each leaf's ancestors among the nodes, and then its own."""
    paths: list[list[int]] = []
    for at, node in enumerate(nodes):
        if not at or node.depth <= nodes[at - 1].depth:
            before = paths[-1] if paths else []
            paths.append([place for place in before if nodes[place].depth < node.depth])
        paths[-1].append(at)
    return paths
