"""Several texts as one tree of tokens, so that a start which they share is read once."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple, Protocol, runtime_checkable

from playground.core.text import shared_length
from playground.sampling.sampler import Logits

HELD = -1


class Node(NamedTuple):
    """A token in a list that is in depth-first order: its parent is the last one less deep."""

    token: int
    depth: int


@runtime_checkable
class ReadsTrees(Protocol):
    """A backend that may be able to read the branches of a tree in one pass."""

    @property
    def pass_size(self) -> int:
        """How many nodes to give it in its next pass."""

    def can_branch(self, length: int) -> bool:
        """Return whether a text of this length has the same logits in a tree as it has alone."""

    def read_tree(
        self,
        trunk: Any,
        nodes: Sequence[Node],
        rows: Sequence[int],
        ends: Mapping[Any, int],
        abandoned: Callable[[], bool],
    ) -> Logits:
        """Read `nodes`, and return the logits after those at the places `rows`.

        Args:
            trunk: A sequence that begins with the first node's ancestors.
            ends: Sequences that are then to hold the path to a node, each with that node's place.
        """


class PrefixTree:
    """Texts share the most if they are added in sorted order."""

    def __init__(self, held: Sequence[int] = ()) -> None:
        """`held` is a start that has been read already, and so gets no nodes."""
        self.nodes: list[Node] = []
        self._ids = held
        self._path = [HELD] * len(held)

    def add(self, ids: Sequence[int]) -> list[int]:
        """Add a text, and return the place in `nodes` of each of its tokens, or else `HELD`."""
        if (shared := shared_length(self._ids, ids)) < len(ids):
            self._path[shared:] = range(len(self.nodes), len(self.nodes) + len(ids) - shared)
            self.nodes += map(Node, ids[shared:], count(shared))
            self._ids = ids
        return self._path[: len(ids)]


def follow(path: list[int], nodes: Sequence[Node]) -> None:
    """Turn the tokens that lead to the first of `nodes` into those that end with the last."""
    for token, depth in nodes:
        path[depth:] = [token]
