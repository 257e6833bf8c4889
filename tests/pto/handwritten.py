"""Packages whose host function and kernels are written by hand, to test the host's side without the compiler."""

import ast
import textwrap
from dataclasses import replace

import htp

_KERNEL = """\
#include <cstdint>
#include <pto/pto-inst.hpp>

#include "intrinsic.h"
#include "tensor.h"

using namespace pto;

template <class T> static __aicore__ inline __gm__ T* data(__gm__ int64_t* args, int slot) {
  __gm__ ChipTensor* tensor = reinterpret_cast<__gm__ ChipTensor*>(args[slot]);
  return reinterpret_cast<__gm__ T*>(tensor->buffer.addr) + tensor->start_offset;
}

extern "C" __aicore__ void kernel_entry(__gm__ int64_t* args) {
%s
}
"""

# y = a * x + b, with each block taking every so many tiles.
AFFINE = (
    "x: Tensor[f32, n], y: Tensor[f32, n], n: size, a: f32, b: f32",
    """
    using Row = Tile<TileType::Vec, float, 1, 64, BLayout::RowMajor, 1, DYNAMIC>;
    using Span = Shape<1, 1, 1, 1, DYNAMIC>;
    using Global = GlobalTensor<float, Span, pto::Stride<1, 1, 1, 1, 1>>;
    const int64_t n = args[2];
    const float a = __builtin_bit_cast(float, uint32_t(args[3])), b = __builtin_bit_cast(float, uint32_t(args[4]));
    for (int64_t at = 64 * get_block_idx(args); at < n; at += 64 * get_block_num(args)) {
      const int count = n - at < 64 ? n - at : 64;
      Row row(count);
      TASSIGN(row, 0);
      Global from(data<float>(args, 0) + at, Span(count)), to(data<float>(args, 1) + at, Span(count));
      TLOAD(row, from);
      TMULS(row, row, a);
      TADDS(row, row, b);
      TSTORE(to, row);
    }
    """,
)


def affine(x, y, n, a="1.0", b="0.0", blocks=1, directions=("in", "out")):
    return f"task.submit(affine, ({x}, {y}, {n}, {a}, {b}), {blocks}, core='aiv', directions={directions})"


class _Replace(htp.Pass):
    def __init__(self, host, kernels):
        self.host, self.kernels = host, kernels

    def apply(self, unit, context):
        tree = unit.tree
        entry = [each for each in tree.body if isinstance(each, ast.FunctionDef)][-1]
        entry.body = ast.parse(textwrap.dedent(self.host)).body
        if not isinstance(entry.body[-1], ast.Return):
            entry.body += ast.parse("return ()").body
        for node in ast.walk(entry):
            if isinstance(node, ast.stmt):
                node.where = htp.Location("host.py", node.lineno)
        for name, (parameters, body, *ops) in self.kernels.items():
            tree.body.insert(0, ast.parse(f"def {name}({parameters}): {'; '.join([*ops, 'return ()'])}").body[0])
            core = "aic" if name.endswith("_aic") else "aiv"
            unit.files[f"codegen/kernels/{core}/{name}.cpp"] = (_KERNEL % textwrap.dedent(body)).encode()
        *kernels, host = unit.functions
        unit.functions = [*(replace(each, body=tuple(_with_sites(each.body))) for each in kernels), host]


def _with_sites(checks):
    return (replace(op, attrs={**op.attrs, "site": at + 1}) for at, op in enumerate(checks))


def build(declared, host, out, **kernels):
    """The package with the signature of `declared`, and a `host` in normal form.

    A kernel is its parameters, its body in C++, and any checks that it reports, in normal form.
    """
    pipeline = htp.Pipeline("by-hand", [_Replace(host, {"affine": AFFINE, **kernels})])
    return htp.compile(declared, "pto", out, pipeline)


def orchestration(package):
    return package.read(f"codegen/orchestration/{package.manifest['name']}.cpp").decode()
