"""Finds nodes in an AST by position, and puts others in their place.

Positions stay valid when a dialect rebuilds its tree from its own tables, which node identities do not.
"""

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

Position = tuple[str | int, ...]
"""The field names and list indices that lead from the root to a node."""


def positions(tree: ast.AST, nodes: Iterable[ast.AST]) -> dict[ast.AST, Position]:
    """The position of each of `nodes` that is in `tree`."""
    wanted = set(nodes)
    return {node: position for node, position in _walk(tree, ()) if node in wanted}


def splice(tree: ast.Module, replacements: Mapping[Position, Sequence[ast.AST]]) -> None:
    """Puts nodes at each position: any number where the position is in a list, and exactly one elsewhere."""
    if any(position[:depth] in replacements for position in replacements for depth in range(len(position))):
        raise ValueError("one replaced region lies inside another")
    # Last first, so that a list changing length moves no position that is still to come.
    for position, nodes in sorted(replacements.items(), key=lambda item: item[0], reverse=True):
        if not position:
            (module,) = nodes
            if not isinstance(module, ast.Module):
                raise ValueError("only a module can replace the whole module")
            tree.body = module.body
            continue
        *route, last = position
        holder: Any = tree
        for step in route:
            holder = _follow(holder, step)
        old = _follow(holder, last)
        for node in nodes:
            _inherit_place(node, old)
        if isinstance(last, str):
            (only,) = nodes
            setattr(holder, last, only)
        else:
            holder[last : last + 1] = nodes
            if not holder and isinstance(old, ast.stmt):
                holder.append(ast.copy_location(ast.Pass(), old))


def _follow(holder: Any, step: str | int) -> Any:
    return holder[step] if isinstance(step, int) else getattr(holder, step)


def _inherit_place(node: ast.AST, old: ast.AST) -> None:
    """New nodes take the line of the region, so that later errors about them still point near the user's code."""
    if not hasattr(node, "lineno"):
        ast.copy_location(node, old)
    ast.fix_missing_locations(node)


def _walk(node: ast.AST, position: Position) -> Iterator[tuple[ast.AST, Position]]:
    yield node, position
    for field, value in ast.iter_fields(node):
        if isinstance(value, ast.AST):
            yield from _walk(value, (*position, field))
        elif isinstance(value, list):
            for index, item in enumerate(value):
                if isinstance(item, ast.AST):
                    yield from _walk(item, (*position, field, index))
