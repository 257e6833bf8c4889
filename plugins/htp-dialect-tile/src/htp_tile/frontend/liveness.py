"""What a function's syntax says about its variables: which it assigns, and which may still be read."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_READERS = ("len", "sum", "enumerate", "zip", "tuple", "list")
Names = frozenset[str]


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """A node and all inside it, in source order, without the insides of functions and comprehensions' targets."""
    pending = [node]
    while pending:
        yield (each := pending.pop())
        if not isinstance(each, (*_FUNCTIONS, ast.ClassDef)):
            target = each.target if isinstance(each, ast.comprehension) else None
            pending += reversed([child for child in ast.iter_child_nodes(each) if child is not target])


@lru_cache(maxsize=4096)
def assigned(node: ast.AST) -> tuple[str, ...]:
    names = []
    for each in own_nodes(node):
        if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load):
            names.append(each.id)
        elif isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.append(each.name)
        elif isinstance(each, ast.alias):
            names.append((each.asname or each.name).partition(".")[0])
    return tuple(dict.fromkeys(names))


@lru_cache(maxsize=4096)
def item_assigned(node: ast.AST) -> tuple[str, ...]:
    """The names whose items this assigns, as in `parts[i] = x`, and that it never gives a second name."""
    nodes = list(ast.walk(node))
    subscripts = [each for each in nodes if isinstance(each, ast.Subscript)]
    calls = [each for each in nodes if isinstance(each, ast.Call) and getattr(each.func, "id", "") in _READERS]
    harmless = {*(each.value for each in subscripts), *(argument for call in calls for argument in call.args)}
    escaping = {each.id for each in nodes if isinstance(each, ast.Name) and each not in harmless}
    targets = (getattr(each.value, "id", "") for each in subscripts if isinstance(each.ctx, ast.Store))
    return tuple(name for name in dict.fromkeys(targets) if name and name not in escaping)


def assigned_in(nodes: Iterable[ast.AST]) -> list[str]:
    return list(dict.fromkeys(name for node in nodes for name in assigned(node)))


@lru_cache(maxsize=4096)
def _read(node: ast.AST) -> Names:
    names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Store)}
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        names.add(node.target.id)
    return frozenset(names)


def _certainly_assigned(targets: Iterable[ast.AST]) -> set[str]:
    found = (each for target in targets for each in own_nodes(target))
    return {each.id for each in found if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}


@dataclass(frozen=True)
class _Jumps:
    broken: Names = frozenset()
    continued: Names = frozenset()


class Variables:
    """For a function: its local names, and for each `if` and loop the names that may be read after its paths meet."""

    def __init__(self, function: ast.FunctionDef | ast.Lambda) -> None:
        body: Sequence[ast.AST] = function.body if isinstance(function.body, list) else [function.body]
        nodes = [each for statement in body for each in own_nodes(statement)]
        self.outer = {name for each in nodes if isinstance(each, ast.Nonlocal) for name in each.names}
        self.globals = {name for each in nodes if isinstance(each, ast.Global) for name in each.names}
        parameters = {each.arg for each in _parameters(function)}
        self.locals = (parameters | set(assigned_in(body))) - self.outer - self.globals
        self.calls_breakpoint = any(isinstance(each, ast.Name) and each.id == "breakpoint" for each in nodes)
        self.live: dict[ast.AST, Names] = {}
        self._exposed: dict[ast.AST, Names] = {}  # what a loop's body may read before it assigns it
        # A nested function may be called at any later time.
        self._captured = frozenset().union(*(_free(each) for each in nodes if isinstance(each, _FUNCTIONS)))
        if isinstance(function, ast.FunctionDef):
            self._block(function.body, frozenset(), _Jumps())

    def _block(self, body: Sequence[ast.stmt], live: Names, jumps: _Jumps) -> Names:
        for statement in reversed(body):
            live = self._statement(statement, live, jumps)
        return live

    def _statement(self, node: ast.stmt, after: Names, jumps: _Jumps) -> Names:
        if isinstance(node, ast.If):
            self.live[node] = after | self._captured
            return _read(node.test) | self._block(node.body, after, jumps) | self._block(node.orelse, after, jumps)
        if isinstance(node, ast.For | ast.While):
            return self._loop(node, after, jumps)
        if isinstance(node, ast.With):  # a dialect's
            return self._block(node.body, after, jumps).union(*map(_read, node.items))
        if isinstance(node, ast.Break | ast.Continue):
            return jumps.broken if isinstance(node, ast.Break) else jumps.continued
        if isinstance(node, ast.Return):
            return _read(node)
        if isinstance(node, ast.Assign):
            return after - _certainly_assigned(node.targets) | _read(node)
        if isinstance(node, ast.AnnAssign) and node.value:
            return after - _certainly_assigned([node.target]) | _read(node)
        return after | _read(node)

    def _loop(self, node: ast.For | ast.While, after: Names, jumps: _Jumps) -> Names:
        target = _certainly_assigned([node.target]) if isinstance(node, ast.For) else set()
        head = self._block(node.orelse, after, jumps) | _read(node.target if isinstance(node, ast.For) else node.test)
        if node not in self._exposed:
            self._exposed[node] = self._block(node.body, frozenset(), _Jumps())
        head |= self._exposed[node] - target  # so that one round is enough, or nested loops would double the work
        while not (entering := self._block(node.body, head, _Jumps(after, head)) - target) <= head:
            head |= entering
        self.live[node] = head | after | self._captured
        return head | _read(node.iter) if isinstance(node, ast.For) else head


def _parameters(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> list[ast.arg]:
    args = function.args
    return [each for each in (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg) if each]


def _free(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> Names:
    names = {each.id for each in ast.walk(function) if isinstance(each, ast.Name)}
    return frozenset(names - {each.arg for each in _parameters(function)})


variables_of = lru_cache(maxsize=512)(Variables)
