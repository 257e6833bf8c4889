import ast

import htp


class Fold(htp.Pass, ast.NodeTransformer):
    def match(self, unit, context):
        return any(_is_constant(node) for node in ast.walk(unit.tree))

    def apply(self, unit, context):
        self.visit(unit.tree)

    def visit_BinOp(self, node):
        self.generic_visit(node)
        return ast.Constant(eval(ast.unparse(node))) if _is_constant(node) else node


class ExpandSquares(htp.Pass, ast.NodeTransformer):
    requires = ("toy.rewrites",)

    def apply(self, unit, context):
        self.visit(unit.tree)

    def visit_BinOp(self, node):
        self.generic_visit(node)
        is_square = isinstance(node.op, ast.Pow) and ast.unparse(node.right) == "2"
        return ast.BinOp(node.left, ast.Mult(), node.left) if is_square else node


def _is_constant(node):
    return isinstance(node, ast.BinOp) and all(isinstance(side, ast.Constant) for side in (node.left, node.right))
