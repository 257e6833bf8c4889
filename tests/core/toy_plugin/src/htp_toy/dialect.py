import ast
import copy

import htp


class formula(htp.Program):
    """A function that returns one expression of its parameters and of integer globals."""

    default_target = "stack"

    def capture(self, context):
        source = self.source
        parameters = [arg.arg for arg in source.node.args.args]
        for name in self.values.keys() - parameters:
            raise htp.Error("toy.name", f"no parameter `{name}`", hint=htp.did_you_mean(name, parameters))
        free = [name for name in parameters if name not in self.values]
        constants = {**self.function.__globals__, **self.values}
        unit = htp.Unit(self.name, ast.parse(f"def {self.name}({', '.join(free)}): return"), dialects={"toy"})

        class Bind(ast.NodeTransformer):
            def visit_Name(self, node):
                if node.id in free:
                    return node
                if not isinstance(constants.get(node.id), int):
                    raise htp.Error("toy.name", f"`{node.id}` is not an integer", where=source.locate(node))
                return ast.Constant(constants[node.id])

            def visit_BinOp(self, node):
                if not isinstance(node.op, ast.Add | ast.Sub | ast.Mult):
                    operator = "square" if isinstance(node.op, ast.Pow) else type(node.op).__name__.lower()
                    unit.need(f"toy.{operator}", f"`{ast.unparse(node)}`", "install htp-toy-math", source.locate(node))
                return self.generic_visit(node)

        unit.tree.body[0].body[0].value = Bind().visit(copy.deepcopy(source.node.body[-1].value))
        unit.inputs["constants"] = self.values
        unit.entrypoints.append({"name": self.name, "parameters": free})
        return unit
