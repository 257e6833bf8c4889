import ast

import htp


class StackBackend(htp.Backend):
    def resolve(self, variant):
        hardware = htp.Hardware([htp.Level("core", 1)], [htp.MemorySpace("stack", 64 if variant == "small" else 4096)])
        return htp.Target(f"stack:{variant}" if variant else "stack", hardware)

    def pipelines(self, target):
        return [htp.Pipeline("default", [htp.Slot("toy.rewrites"), "fold"]), htp.Pipeline("plain")]

    def emit(self, unit, context):
        unit.files["codegen/program.stack"] = "\n".join(_words(unit.tree.body[0].body[0].value)).encode()


def _words(node):
    if isinstance(node, ast.BinOp):
        return [*_words(node.left), *_words(node.right), type(node.op).__name__]
    return [ast.unparse(node)]
