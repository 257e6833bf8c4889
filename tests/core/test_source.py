import ast
import gc
import runpy

import pytest
from htp_toy.dialect import formula

import htp
from htp.source import parse_python


def test_a_nested_function_keeps_its_files_lines_and_counts_characters():
    @formula
    def nested(größe, x):
        return größe + x

    source = nested.source
    where = source.locate(source.node.body[0].value.right)
    assert (where.file, where.line) == (__file__, nested.function.__code__.co_firstlineno + 2)
    assert where.text[where.column : where.end_column] == "x"
    assert source.text.split()[0] == "@formula"


def test_lambdas_on_one_line_are_told_apart():
    first, second, outer = (lambda x: x + 1), (lambda x: x * 2), (lambda x: lambda y: x - y)
    bodies = [ast.unparse(htp.source_of(function).node.body) for function in (first, second, outer, outer(0))]
    assert bodies == ["x + 1", "x * 2", "lambda y: x - y", "x - y"]


def test_decorating_needs_no_source_but_compiling_says_that_there_is_none(registry):
    scope = {}
    exec("def f(x): return x", scope)
    program = formula(scope["f"])
    with pytest.raises(htp.Error, match="source.unavailable.*`f`"):
        htp.compile(program, registry=registry)


def test_editing_the_file_changes_only_programs_defined_afterwards(tmp_path, registry):
    file = tmp_path / "edited.py"
    template = "from htp_toy.dialect import formula\n@formula\ndef f(x):\n    return x + {}\n"
    file.write_text(template.format(1))
    before = runpy.run_path(str(file))["f"]
    file.write_text(template.format(100))
    after = runpy.run_path(str(file))["f"]
    assert [htp.compile(program, registry=registry)(1) for program in (before, after)] == [2, 101]


def test_only_functions_can_be_decorated():
    with pytest.raises(htp.Error, match="source.not-a-function"):
        formula(len)


def test_parsing_survives_a_finaliser_that_parses():
    """As another thread would, when a finaliser lets it run."""

    class Garbage:
        def __del__(self):
            ast.parse("[[0]]")

    gc.collect()
    cycle = Garbage()
    cycle.itself = cycle
    del cycle
    assert len(parse_python("x = [(1, 2)]\n" * 2000).body) == 2000
