"""Makes a failing program shorter, by dropping statements while it fails in the same way."""

import ast
import re
import time
from dataclasses import replace


def shrink(program, verdict, check, seconds):
    """The shortest program found in that time, and its verdict."""
    deadline, position = time.monotonic() + seconds, 0
    if named := re.match(r"([yh]\d+)\[", verdict.details):  # most often, no other output matters
        others = re.compile(rf"(tl\.\w+\()?(?!{named[1]}\b)[yh]\d+[\[,]")
        candidate = _without(program, [each for each in _statements(program) if others.match(ast.unparse(each))])
        if (found := check(candidate)).kind == verdict.kind:
            program, verdict = candidate, found
    while time.monotonic() < deadline and position < len(statements := _statements(program)):
        candidate = _without(program, [statements[position]])
        if (found := check(candidate)).kind == verdict.kind:
            program, verdict = candidate, found
        else:
            position += 1
    candidate = _without_unused_parameters(program)
    return (candidate, found) if (found := check(candidate)).kind == verdict.kind else (program, verdict)


def _without_unused_parameters(program):
    kept = [each for each in program.tensors if len(re.findall(rf"\b{each.name}\b", program.source)) > 1]
    for dim in program.ranges:  # some parameter must still bind it
        binders = [each for each in program.tensors if dim in each.dims and not each.returned]
        kept += [] if set(binders) & set(kept) else binders[:1]
    dropped = tuple(f"    {each.name}: " for each in program.tensors if each not in kept)
    source = "".join(line for line in program.source.splitlines(keepends=True) if not line.startswith(dropped))
    return replace(program, source=source, tensors=tuple(each for each in program.tensors if each in kept))


def _statements(program):
    """Last first, so that uses go before definitions, and a block before what is in it."""
    kernel = ast.parse(program.source).body[-1]
    found = [
        node
        for node in ast.walk(kernel)
        if isinstance(node, ast.Assign | ast.AugAssign | ast.Expr | ast.Assert | ast.For | ast.While | ast.If)
        and not re.match(r"i\d+ \+= 1|y\d+ = tl.empty", ast.unparse(node))  # a `while` must still end
    ]
    return sorted(found, key=lambda node: (-node.end_lineno, node.lineno))


def _without(program, statements):
    lines = program.source.splitlines()
    for node in statements:
        is_elif = lines[node.lineno - 1].lstrip().startswith("elif")
        is_first = lines[node.lineno - 2].endswith(":")
        lines[node.lineno - 1 : node.end_lineno] = [" " * node.col_offset + "pass"] * (is_first and not is_elif)
    return replace(program, source="\n".join(lines) + "\n")
