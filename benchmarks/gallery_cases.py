"""The CPU benchmark's cases for examples/gallery. Only the peers know the groups' bounds when they are compiled."""

import math
import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from cpu_cases import RNG, Case, normal
from torch.nn import functional

sys.path.insert(0, str(Path(__file__).parents[1] / "examples/gallery"))

import ragged
import sequences
import training


def offsets(rows: int, groups: int) -> np.ndarray:
    return np.array([0, *sorted(RNG.choice(np.arange(1, rows), groups - 1, replace=False)), rows])


GROUPS, JAGS, BAGS = offsets(2048, 8), offsets(32768, 512), offsets(65536, 2048)
BOUNDS, ORDER = list(pairwise(GROUPS.tolist())), RNG.permutation(2048)
JAG_OF, BAG_OF = (np.repeat(np.arange(len(each) - 1), np.diff(each)) for each in (JAGS, BAGS))


def grouped(xp: Any) -> Any:
    return lambda x, w: xp.concatenate([x[start:stop] @ w[g] for g, (start, stop) in enumerate(BOUNDS)])


def routed(xp: Any) -> Any:
    return lambda x, w, order, back: grouped(xp)(x[order], w)[back]


def torch_jagged(x: torch.Tensor, group: torch.Tensor) -> torch.Tensor:
    zeros = x.new_zeros(len(JAGS) - 1, x.shape[1])
    e = (x - zeros.scatter_reduce(0, group[:, None].expand_as(x), x, "amax", include_self=False)[group]).exp()
    return e / zeros.index_add(0, group, e)[group]


def jax_jagged(x: Any, group: Any) -> Any:
    e = jnp.exp(x - jax.ops.segment_max(x, group, len(JAGS) - 1, indices_are_sorted=True)[group])
    return e / jax.ops.segment_sum(e, group, len(JAGS) - 1, indices_are_sorted=True)[group]


def in_window(xp: Any, attend: Any) -> Any:
    """Blocks of 256 queries, each against the 512 keys that it can see."""

    def run(q: Any, k: Any, v: Any) -> Any:
        blocks = []
        for start in range(0, q.shape[1], 256):
            keys = slice(max(start - 256, 0), start + 256)
            distance = xp.arange(start, start + 256)[:, None] - xp.arange(keys.start, keys.stop)
            blocks.append(attend(q[:, start : start + 256], k[:, keys], v[:, keys], (distance >= 0) & (distance < 256)))
        return xp.concatenate(blocks, 1)

    return run


def attention_inputs() -> list[np.ndarray]:
    q, k, v, d_out = normal(*[(8, 1024, 64)] * 4)()
    e = np.exp(q @ k.swapaxes(1, 2) / 8)
    return [q, k, v, e / e.sum(2, keepdims=True) @ v, np.log(e.sum(2)), d_out]


def torch_backward(*tensors: torch.Tensor) -> torch.Tensor:
    q, k, v, out, log_sums, d_out = (each[None] for each in tensors)
    flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
    return torch.cat(flash(d_out, q, k, v, out, log_sums, 0.0, False))


def jax_backward(q: Any, k: Any, v: Any, out: Any, log_sums: Any, d_out: Any) -> Any:
    weights = jnp.exp(q @ k.mT / 8 - log_sums[..., None])
    d_scores = weights * (d_out @ v.mT - (out * d_out).sum(2, keepdims=True)) / 8
    return jnp.stack([d_scores @ k, d_scores.mT @ q, weights.mT @ d_out])


def scan_inputs() -> list[np.ndarray]:
    x, step, a, b, c = normal((2, 512, 1024), (2, 512, 1024), (16, 1024), (2, 512, 16), (2, 512, 16))()
    return [x, np.abs(step) / 8, -np.abs(a), b, c]


def scan_step(xp: Any, a: Any, state: Any, x: Any, step: Any, b: Any, c: Any) -> tuple[Any, Any]:
    state = xp.exp(step[:, None] * a) * state + b[..., None] * (step * x)[:, None]
    return state, (state * c[..., None]).sum(1)


@torch.compiler.disable  # it would write out all the steps
def torch_scan(x: Any, step: Any, a: Any, b: Any, c: Any) -> torch.Tensor:
    state, rows = x.new_zeros(len(x), *a.shape), []
    for now in zip(*(each.unbind(1) for each in (x, step, b, c)), strict=True):
        state, row = scan_step(torch, a, state, *now)
        rows.append(row)
    return torch.stack(rows, 1)


def jax_scan(x: Any, step: Any, a: Any, b: Any, c: Any) -> Any:
    steps, first = [each.swapaxes(0, 1) for each in (x, step, b, c)], jnp.zeros((len(x), *a.shape))
    return jax.lax.scan(lambda state, now: scan_step(jnp, a, state, *now), first, steps)[1].swapaxes(0, 1)


def convolved(pad: Any, silu: Any) -> Any:
    return lambda x, w: silu(sum(pad(x)[:, tap : tap + x.shape[1]] * w[tap] for tap in range(4)))


def norm_backward(xp: Any) -> Any:
    def run(x: Any, weight: Any, d_y: Any) -> Any:
        centred = x - x.mean(1, keepdims=True)
        scale = 1 / xp.sqrt((centred * centred).mean(1, keepdims=True) + 1e-5)
        normal, d_normal = centred * scale, d_y * weight
        along = normal * (d_normal * normal).mean(1, keepdims=True)
        return (d_normal - d_normal.mean(1, keepdims=True) - along) * scale, (d_y * normal).sum(0)

    return run


CASES = [
    Case(
        "gallery: grouped matmul, 8 groups of 2048x512x512",
        ragged.grouped_matmul,
        normal((2048, 512), (8, 512, 512)),
        *map(grouped, (np, torch, jnp)),
        prepare=lambda x, w: (x, w, GROUPS),
    ),
    Case(
        "gallery: 8 experts, 2048x512x512",
        ragged.experts,
        lambda: [*normal((2048, 512), (8, 512, 512))(), ORDER, np.argsort(ORDER)],
        *map(routed, (np, torch, jnp)),
        prepare=lambda x, w, order, _: (x, w, order, GROUPS),
    ),
    Case(
        "gallery: jagged softmax, 512 groups of 32768x128",
        ragged.jagged_softmax,
        lambda: [*normal((32768, 128))(), JAG_OF],
        None,
        torch_jagged,
        jax_jagged,
        prepare=lambda x, _: (x, JAGS),
    ),
    Case(
        "gallery: embedding bags, 65536 rows of 128",
        ragged.embedding_bags,
        lambda: [*normal((100_000, 128))(), RNG.integers(100_000, size=65536), BAGS, BAG_OF],
        None,
        lambda table, ids, starts, _: functional.embedding_bag(ids, table, starts[:-1], mode="sum"),
        lambda table, ids, _, bag: jax.ops.segment_sum(table[ids], bag, len(BAGS) - 1, indices_are_sorted=True),
        prepare=lambda table, ids, starts, _: (table, ids, starts),
    ),
    Case(
        "gallery: window attention 8x2048x64, window 256",
        sequences.window_attention,
        normal(*[(8, 2048, 64)] * 3),
        None,
        in_window(torch, lambda *x: functional.scaled_dot_product_attention(*(each[None] for each in x[:3]), x[3])[0]),
        in_window(jnp, lambda q, k, v, mask: jax.nn.softmax(jnp.where(mask, q @ k.mT / 8, -math.inf)) @ v),
    ),
    Case(
        "gallery: attention backward 8x1024x64",
        sequences.attention_backward,
        attention_inputs,
        None,
        torch_backward,
        jax_backward,
    ),
    Case("gallery: selective scan 2x512x1024x16", sequences.selective_scan, scan_inputs, None, torch_scan, jax_scan),
    Case(
        "gallery: causal convolution 4x1024x1024",
        sequences.causal_convolution,
        normal((4, 1024, 1024), (4, 1024)),
        None,
        convolved(lambda x: functional.pad(x, (0, 0, 3, 0)), functional.silu),
        convolved(lambda x: jnp.pad(x, [(0, 0), (3, 0), (0, 0)]), jax.nn.silu),
    ),
    Case(
        "gallery: dropout and residual 4096x1024",
        training.dropout_add,
        lambda: [np.ones((4096, 1024), np.float32), *normal((4096, 1024))()],
        lambda x, residual: residual + x * (RNG.random(x.shape, np.float32) >= 0.1) / np.float32(0.9),
        lambda x, residual: residual + functional.dropout(x, 0.1),
        lambda x, residual: residual + jnp.where(jax.random.bernoulli(jax.random.key(0), 0.9, x.shape), x / 0.9, 0),
        tolerance=0.05,
        compared=lambda y: y.mean(0),  # each has its own generator
    ),
    Case(
        "gallery: layer norm backward 4096x1024",
        training.layer_norm_backward,
        normal((4096, 1024), (1024,), (4096, 1024)),
        *map(norm_backward, (np, torch, jnp)),
    ),
]
