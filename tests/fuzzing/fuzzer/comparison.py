"""Running a kernel on one set of inputs, and comparing outcomes. Saved scripts hold a copy of this file."""

import numpy as np

import htp


def laid_out(values, layout):
    """A copy of `values` with these strides, and the memory that it lies in, where a stray write would show."""
    if layout == "broadcast":
        memory = values[..., :1].copy()
        return np.broadcast_to(memory, values.shape), memory
    if layout in ("gaps", "padded"):
        step = 2 if layout == "gaps" else 1
        memory = np.ones((*values.shape[:-1], values.shape[-1] * step + 3), values.dtype)
        view = memory[..., 1 : 1 + values.shape[-1] * step : step]
    else:
        memory = np.empty(values.shape, values.dtype, order="F" if layout == "fortran" else "C")
        view = np.flip(memory) if layout == "reversed" else memory
    view[...] = values
    return view, memory


def runner(kernel, target, simulate=False, pipeline=None):
    if pipeline is None:
        return kernel.on(target, simulate=simulate)
    package = htp.compile(kernel, target, pipeline=pipeline)
    return package.simulate if simulate else package


def outcome(function, arguments, returned):
    """Every tensor's memory after the call, by name; or the code of the run-time error."""
    passed, tensors = [], {}
    for name, argument in arguments.items():
        if isinstance(argument, tuple):
            argument, tensors[name] = laid_out(*argument)
        passed.append(argument)
    try:
        results = function(*passed)
    except htp.Error as error:
        if not error.code.startswith("run."):
            raise
        return error.code
    return tensors | dict(zip(returned, [results] if len(returned) == 1 else results or (), strict=True))


def difference(got, expected, tolerances):
    """A kind of difference and its details, or None. Zeros of either sign are equal, and so are all NaNs."""
    if isinstance(got, str) or isinstance(expected, str):
        got, expected = (each if isinstance(each, str) else "no error" for each in (got, expected))
        return None if got == expected else (f"{got} instead of {expected}", "")
    for name, want in expected.items():
        have = np.asarray(got[name])
        if (have.dtype, have.shape) != (want.dtype, want.shape):
            return "wrong type", f"{name} is {have.dtype}{have.shape}, not {want.dtype}{want.shape}"
        if want.dtype.kind in "biu":
            same = have == want
        else:
            tolerance = tolerances.get(name, 0)
            floor = np.finfo(want.dtype).tiny if tolerance else 0
            with np.errstate(all="ignore"):
                same = np.isclose(have.astype(float), want.astype(float), tolerance, floor, equal_nan=True)
        if not same.all():
            at = tuple(map(int, np.argwhere(~same)[0]))
            count = f"{np.count_nonzero(~same)} of {want.shape} differ"
            return "wrong values", f"{name}{list(at)} is {have[at]}, not {want[at]}; {count}"
    return None
