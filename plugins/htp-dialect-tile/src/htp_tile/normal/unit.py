"""A tile program in flight."""

from __future__ import annotations

import ast
from collections.abc import Sequence

import htp
from htp_tile.normal.builder import Names
from htp_tile.normal.printing import render_module
from htp_tile.normal.statements import Function, walk_ops
from htp_tile.signature import Signature


class TileUnit(htp.Unit):
    """A module in normal form, whose last function is the entry.

    `functions` is the typed reading of `tree`. A pass may edit `tree` as any Python AST, and it is then read and
    verified again; or it may assign `functions`, and the tree follows.
    """

    _tree: ast.Module | None

    def __init__(self, name: str, functions: Sequence[Function], signature: Signature, names: Names) -> None:
        super().__init__(name, ast.Module([], []), provides=("tile.normal-form",), dialects={"tile"})
        self.signature = signature
        self.entrypoints = [signature.to_json()]
        self.names = names
        self.functions = list(functions)
        self.note_needs()

    def note_needs(self) -> None:
        """Ask for what the intrinsics' contracts need. A pass that brings in another set's intrinsics calls it too."""
        for op in (op for function in self.functions for op in walk_ops(function.body)):
            contract = op.intrinsic
            for capability in contract.needs:
                self.need(capability, f"`{op.name}`", where=op.where)
            if (contract.requires or contract.gives) and not contract.facets_optional:
                self.need("layout.lowered", f"the contract of `{op.name}`", "install htp-layout", op.where)

    @property
    def tree(self) -> ast.Module:
        if self._tree is None:
            from htp_tile.normal.reading import parse_tree

            self._tree = parse_tree(self.render())
        return self._tree

    @tree.setter
    def tree(self, tree: ast.Module) -> None:
        self._tree = tree

    @property
    def functions(self) -> list[Function]:
        if self._tree is not None:  # whoever held the tree may have changed it
            from htp_tile.normal.reading import read_functions

            self.functions, self.names = read_functions(self._tree)
        return self._functions

    @functions.setter
    def functions(self, functions: list[Function]) -> None:
        self._functions, self._tree = functions, None

    @property
    def entry(self) -> Function:
        return self.functions[-1]

    def render(self) -> str:
        return render_module(self.functions, self.signature.to_json())

    def verify(self) -> None:
        from htp_tile.normal.analyses import verify_scopes

        for function in self.functions:
            verify_scopes(function)


_TOO_DEEP = "it is nested too deeply"  # Python's parser then raises a bare MemoryError


def parse(text: str) -> TileUnit:
    """The program in a snapshot's text, with its types, ids and places."""
    from htp_tile.normal.reading import constant, parse_tree, read_functions

    try:
        tree = parse_tree(text)
        signature = Signature.from_json(constant(tree, "SIGNATURE"))
        functions, names = read_functions(tree)
        if not functions:
            raise ValueError("it has no function")
    except (SyntaxError, ValueError, TypeError, KeyError, AttributeError, RecursionError, MemoryError) as cause:
        hint = "take the file from a package's `ir/` folder, unedited"
        raise htp.Error("tile.invalid-form", f"this is not a snapshot: {str(cause) or _TOO_DEEP}", hint=hint) from cause
    return TileUnit(signature.name, functions, signature, names)
