"""SQL text as a tree that knows how it could be smaller.

A smaller tree need not be valid SQL, as DuckDB weeds those out. But if it is valid it must still
have one right answer, so whatever keeps a query deterministic is plain text, which stays.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True, eq=False)
class Node:
    parts: Sequence["Sql"]
    # What could stand in this node's place.
    simpler: Sequence["Sql"] = ()
    # If set, the parts are a list that can lose any but its last item.
    separator: str | None = None

    def __str__(self) -> str:
        return (self.separator or "").join(map(str, self.parts))


Sql = Node | str


def text(*parts: Sql, simpler: Sequence[Sql] = ()) -> Node:
    return Node(parts, simpler)


def optional(*parts: Sql) -> Node:
    return Node(parts, [""])


def listed(items: Sequence[Sql], separator: str = ", ") -> Node:
    return Node(items, separator=separator)


def reductions(root: Sql) -> Iterator[Sql]:
    """Each tree that is one step smaller, the largest steps first."""
    steps = [(node, smaller) for node in _nodes(root) for smaller in _smaller(node)]
    savings = [(len(str(node)) - len(str(smaller)), node, smaller) for node, smaller in steps]
    for saving, node, smaller in sorted(savings, key=lambda step: -step[0]):
        if saving > 0:
            yield _substitute(root, node, smaller, {})


def _nodes(root: Sql) -> list[Node]:
    found: dict[Node, None] = {}
    pending = [root]
    while pending:
        if isinstance(node := pending.pop(), Node) and node not in found:
            found[node] = None
            pending += node.parts
    return list(found)


def _smaller(node: Node) -> Iterator[Sql]:
    yield from node.simpler
    if node.separator is not None and len(node.parts) > 1:
        for at in range(len(node.parts)):
            yield replace(node, parts=[*node.parts[:at], *node.parts[at + 1 :]])


def _substitute(tree: Sql, old: Node, new: Sql, done: dict[Node, Node]) -> Sql:
    """Replaces every use of `old`. Shared nodes, such as a grouping key, stay shared."""
    if tree is old:
        return new
    if isinstance(tree, str):
        return tree
    if tree not in done:
        parts = [_substitute(part, old, new, done) for part in tree.parts]
        simpler = [_substitute(other, old, new, done) for other in tree.simpler]
        done[tree] = Node(parts, simpler, tree.separator)
    return done[tree]
