"""Lets MLIR's loop-invariant code motion reorder the statements of one loop of a tile program."""

import ast

from htp_mlir import Island, location, toolchain

ARITHMETIC = {"op.add": "arith.addf", "op.sub": "arith.subf", "op.mul": "arith.mulf"}


class Hoist(Island):
    pipeline = "func.func(loop-invariant-code-motion)"

    def regions(self, unit, context):
        """The first `for` whose body has no control flow."""
        loops = (node for node in ast.walk(unit.tree) if isinstance(node, ast.For))
        return [loop for loop in loops if all(isinstance(s, ast.AnnAssign | ast.Expr) for s in loop.body)][:1]

    def to_mlir(self, loop, unit, context):
        """One f32 stands for each value. What is not f32 arithmetic is a call, which MLIR leaves where it is."""
        defined = {statement.target.id for statement in loop.body if isinstance(statement, ast.AnnAssign)}
        outside, lines = {}, []
        for number, statement in enumerate(loop.body):
            result = f"%{statement.target.id} = " if isinstance(statement, ast.AnnAssign) else ""
            tag, where = f"{{htp.statement = {number}}}", location(statement.where)
            if operation := _arithmetic(statement):
                operands = [
                    f"%{name}" if name in defined else outside.setdefault(name, f"%outside.{len(outside)}")
                    for name in map(ast.unparse, statement.value.args)
                ]
                lines.append(f"{result}{operation} {', '.join(operands)} {tag} : f32 {where}")
            else:
                lines.append(f"{result}func.call @opaque() {tag} : () -> f32 {where}")
        parameters = [
            "%loop.start: index",
            "%loop.stop: index",
            "%loop.step: index",
            *(f"{name}: f32" for name in outside.values()),
        ]
        header = [
            "func.func private @opaque() -> f32",
            f"func.func @region({', '.join(parameters)}) {{",
            "scf.for %loop.index = %loop.start to %loop.stop step %loop.step {",
        ]
        return "\n".join([*header, *lines, "}", "return", "}"])

    def from_mlir(self, result, loop, unit, context):
        def statements(operations):
            return [loop.body[operation.attributes["htp.statement"].value] for operation in operations]

        with toolchain.transformed(result) as module:
            *before, mlir_loop, _ = module.body.operations[1].regions[0].blocks[0].operations
            *inside, _ = mlir_loop.regions[0].blocks[0].operations
            hoisted, kept = statements(before), statements(inside)
        shorter = ast.For(loop.target, loop.iter, kept or [ast.Pass()], [])
        shorter.node_id, shorter.where = loop.node_id, loop.where
        return [*hoisted, shorter]


def _arithmetic(statement):
    if isinstance(statement, ast.AnnAssign) and ast.unparse(statement.annotation).startswith(("f32", "Tile[f32")):
        return ARITHMETIC.get(ast.unparse(statement.value.func))
    return None
