"""Checks one program: the `numpy` target against the model, then any target against `numpy`."""

import base64
import hashlib
import importlib.util
import inspect
import pickle
import re
import textwrap
import traceback
import zlib
from dataclasses import dataclass

import htp
from fuzzer import comparison
from fuzzer.comparison import difference, outcome, runner
from fuzzer.model import as_python
from fuzzer.program import make_inputs

INPUT_SETS = (0, 1, 2, 3, 4)


@dataclass(frozen=True)
class Verdict:
    """`kind` is "passed", "unsupported: " and the reason, or what failures of one group have in common."""

    kind: str
    details: str = ""

    @property
    def failed(self):
        return not self.kind.startswith(("passed", "unsupported"))


def load_kernel(program, folder):
    path = folder / f"kernel_{hashlib.sha256(program.source.encode()).hexdigest()[:16]}.py"
    path.write_text(program.source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.kernel


def returned_names(program):
    return [tensor.name for tensor in program.tensors if tensor.returned]


def tolerances(program):
    return {tensor.name: tensor.tolerance for tensor in program.tensors if tensor.tolerance}


def cases(program, inputs=INPUT_SETS):
    """Each set of inputs, with the outcome that plain NumPy gives."""
    for number in inputs:
        sizes, arguments = make_inputs(program, number)
        try:
            expected = outcome(as_python(program.source, sizes), arguments, returned_names(program))
        except (IndexError, AssertionError) as error:
            if not arguments["fault"]:
                raise
            expected = "run.index-out-of-range" if isinstance(error, IndexError) else "run.assertion-failed"
        yield sizes, arguments, expected


def check(program, target, folder, simulate=False, pipeline=None, inputs=INPUT_SETS):
    """`folder` takes the kernel's source file."""
    running = "model"
    try:
        all_cases, kernel = list(cases(program, inputs)), load_kernel(program, folder)
        for sizes, arguments, expected in all_cases:
            for running, how in {"numpy": (), target: (simulate, pipeline)}.items():
                got = outcome(runner(kernel, running, *how), arguments, returned_names(program))
                if found := difference(got, expected, tolerances(program)):
                    return Verdict(f"{running}: {found[0]}", f"{found[1]} (sizes {sizes})")
                expected = got
    except htp.Error as error:
        is_beyond_target = error.code.endswith(".unsupported") or error.code == "layout.conflict"
        reason = re.sub(r"`.*?`|\b\d[\d,]*", "_", error.message)  # so that refusals of one kind are counted together
        kind = f"unsupported: {reason}" if is_beyond_target else f"{running}: {error.code}"
        return Verdict(kind, traceback.format_exc(-3))
    except Exception as error:
        return Verdict(f"{running}: {type(error).__name__}", traceback.format_exc(-3))
    return Verdict("passed")


def script(program, verdict, target, simulate=False, pipeline=None, inputs=INPUT_SETS):
    """A file that needs only HTP to fail in the same way: the kernel, the comparison and the data."""
    data = [] if verdict.kind.startswith("model") else list(cases(program, inputs))
    packed = base64.encodebytes(zlib.compress(pickle.dumps(data))).decode()
    report = textwrap.indent(f"{program!r}: {verdict.kind}\n{verdict.details}", "# ", lambda line: True)
    return f'''{report}
import base64, pickle, zlib
{program.source}

{inspect.getsource(comparison)}

def main():
    for sizes, arguments, expected in pickle.loads(zlib.decompress(base64.b64decode(CASES))):
        for target, *how in (("numpy",), {(target, simulate, pipeline)}):
            got = outcome(runner(kernel, target, *how), arguments, {returned_names(program)})
            if found := difference(got, expected, {tolerances(program)}):
                raise SystemExit(f"{{target}}: {{found[0]}}: {{found[1]}} (sizes {{sizes}})")
            expected = got


CASES = """
{packed}"""

if __name__ == "__main__":
    main()
'''
