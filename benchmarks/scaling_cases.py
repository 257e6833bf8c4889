"""Programs of any size, as source text. Each defines `program(x, y)` on two vectors, or a graph of two matrices."""

HEADER = """\
import htp_csp as csp
import htp_graph as graph
import htp_tile as tl
import htp_wsp as wsp

N = tl.dims("N")
Vector, Block = tl.Tensor[tl.f32, N], tl.Tile[tl.f32, 64]
"""


def indented(lines, depth=1):
    return "".join("    " * depth + line + "\n" for line in lines)


def kernel(lines, before=""):
    start = "@tl.kernel\ndef program(x: Vector, y: Vector):\n    for n in tl.parallel(N):\n"
    return HEADER + before + start + indented(["v = x[n]", *lines, "y[n] = v"], 2)


def statements(size):
    return kernel(f"v = v * 0.5 + {at}" for at in range(size))


def calls(size):
    return kernel((f"v = step(v, {at})" for at in range(size)), "def step(v, c):\n    return v * 0.5 + c\n")


def unrolled(size):
    return kernel(
        [f"for i in {tuple(range(size // 10))}:", f"    for j in {tuple(range(10))}:", "        v = v * 0.5 + (i + j)"]
    )


def branches(size):
    return kernel(line for at in range(size) for line in (f"if N > {at}:", f"    v = v * 0.5 + {at}"))


def nesting(size):
    return kernel(
        line for at in range(size) for line in (f"{'    ' * at}if N > {at}:", f"{'    ' * at}    v = v * 0.5 + {at}")
    )


def loops(size):
    lines = (
        line for at in range(size) for line in ("for n in tl.parallel(N):", f"    y[n] = y[n] * 0.5 + x[n] * {at}")
    )
    return HEADER + "@tl.kernel\ndef program(x: Vector, y: Vector):\n" + indented(lines)


STEP = """
@tl.kernel
def step(x: Vector, y: Vector, c: float):
    for n in tl.parallel(N):
        y[n] = x[n] * 0.5 + c

@wsp.workload
def program(x: Vector, y: Vector):
"""


def chained_tasks(size):
    lines = (
        line
        for at in range(size - 1)
        for line in (f"t{at + 1} = tl.empty((N,), tl.f32)", f"step(t{at}, t{at + 1}, {at})")
    )
    return HEADER + STEP + indented(["t0 = x", *lines, f"step(t{size - 1}, y, 0)"])


def independent_tasks(size):
    spans = (f"{64 * at}:{64 * at + 64}" for at in range(size))
    return (
        HEADER
        + STEP.replace(
            "x: Vector, y: Vector):", f"x: tl.Tensor[tl.f32, {64 * size}], y: tl.Tensor[tl.f32, {64 * size}]):"
        )
        + indented(f"step(x[{span}], y[{span}], 1)" for span in spans)
    )


STAGES = """
@csp.process
def read(x: Vector, out: csp.Out[Block]):
    for n in tl.tiles(N, size=64):
        out.put(x[n])

@csp.process
def step(src: csp.In[Block], out: csp.Out[Block]):
    for block in src:
        out.put(block * 0.5 + 1)

@csp.process
def write(src: csp.In[Block], y: Vector):
    for n in tl.tiles(N, size=64):
        y[n] = src.get()

@csp.pipeline
def program(x: Vector, y: Vector):
"""


def processes(size):
    steps = (f"step(links[{at}], links[{at + 1}])" for at in range(size - 2))
    first = f"links = csp.channels(Block, {size - 1}, capacity=2)"
    return HEADER + STAGES + indented([first, "read(x, links[0])", *steps, "write(links[-1], y)"])


def graph_function(lines, width=64):
    start = f"@graph.function\ndef program(x: tl.Tensor[tl.f32, N, {width}], w: tl.Tensor[tl.f32, {width}, {width}]):\n"
    return HEADER + start + indented([*lines, "return x"])


def operators(size):
    return graph_function(f"x = x * 0.5 + {at}" for at in range(size))


def layers(size):
    """Each size has its own width, or its kernels would be in the cache already."""
    return graph_function(["x = x + graph.relu(graph.rms_norm(x) @ w)"] * size, 64 + size)


# Each with the smaller of its two sizes.
CASES = {
    "statements": (statements, 200),
    "calls": (calls, 200),
    "unrolled": (unrolled, 200),
    "branches": (branches, 30),
    "nesting": (nesting, 7),
    "loops": (loops, 20),
    "chained-tasks": (chained_tasks, 20),
    "independent-tasks": (independent_tasks, 20),
    "processes": (processes, 20),
    "operators": (operators, 200),
    "layers": (layers, 20),
}
