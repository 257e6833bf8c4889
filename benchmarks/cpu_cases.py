"""The CPU benchmark's cases: an example kernel, its inputs, and the same work as each peer would write it."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import tasks
import torch
from torch.nn import functional

import htp_layout as lay
import htp_tile as tl
import htp_wsp as wsp

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import attention
import convolution
import elementwise
import matmul
import packed_matmul
import reductions
import workloads

RNG = np.random.default_rng(0)


@dataclass(frozen=True)
class Case:
    name: str
    kernel: Callable[..., Any]
    inputs: Callable[[], list[np.ndarray]]
    numpy: Callable[..., Any] | None
    torch: Callable[..., Any]
    jax: Callable[..., Any]
    tolerance: float = 1e-4
    prepare: Callable[..., Any] = lambda *arrays: arrays
    """Turns the inputs into the kernel's arguments, once, before it is timed."""
    compared: Callable[[np.ndarray], np.ndarray] = lambda result: result
    """What the contenders must agree on."""


def normal(*shapes: tuple[int, ...], dtype: Any = np.float32) -> Callable[[], list[np.ndarray]]:
    return lambda: [RNG.standard_normal(shape, np.float32).astype(dtype) for shape in shapes]


def product(m: int, k: int, n: int) -> Case:
    return Case(f"matmul {m}x{k}x{n}", matmul.matmul, normal((m, k), (k, n)), np.matmul, torch.matmul, jnp.matmul)


def packed_product(m: int, k: int, n: int) -> Case:
    return replace(
        product(m, k, n),
        name=f"pre-packed matmul {m}x{k}x{n}",
        kernel=packed_matmul.packed_matmul,
        prepare=lambda a, b: (a, lay.relayout(b, lay.Panels())),
    )


def numpy_softmax(x: np.ndarray) -> np.ndarray:
    e = np.exp(x - x.max(-1, keepdims=True))
    e /= e.sum(-1, keepdims=True)
    return e


def numpy_linear_gelu(x: np.ndarray, w: np.ndarray, bias: np.ndarray) -> np.ndarray:
    z = x @ w.T + bias
    return 0.5 * z * (1 + np.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z * z * z)))


def causal_attention(xp: Any, softmax: Callable[..., Any]) -> Callable[..., Any]:
    def attend(q: Any, k: Any, v: Any) -> Any:
        scores = q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])
        return softmax(xp.where(xp.tri(q.shape[-2], dtype=bool), scores, -math.inf)) @ v

    return attend


def rms_norm(xp: Any) -> Callable[..., Any]:
    return lambda x, w: x * (1 / xp.sqrt((x * x).mean(1, keepdims=True) + 1e-6)) * w


def layer_norm(xp: Any) -> Callable[..., Any]:
    return lambda x, w, b: (x - x.mean(1, keepdims=True)) * (1 / xp.sqrt(x.var(1, keepdims=True) + 1e-5)) * w + b


def cross_entropy(xp: Any) -> Callable[..., Any]:
    def loss(x: Any, labels: Any) -> Any:
        peak = x.max(1)
        return peak + xp.log(xp.exp(x - peak[:, None]).sum(1)) - x[xp.arange(len(x)), labels]

    return loss


def torch_convolution(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return functional.conv2d(x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), padding=1).permute(0, 2, 3, 1)


def mlp(relu: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, up, down: relu(x @ up) @ down


def layers(xp: Any) -> Callable[..., Any]:
    def run(x: Any, weights: Any) -> Any:
        for layer in range(len(weights)):
            x = x @ weights[layer]
            x = x / xp.sqrt((x * x).mean(1)[:, None] + 1e-6)
        return x

    return run


@wsp.workload
def fifty(x: tasks.Row) -> tasks.Row:
    y = tl.empty(x.shape, tl.f32)
    tasks.step(x, y)
    for _ in range(49):
        tasks.step(y, y)
    return y


def fifty_steps(x: Any) -> Any:
    for _ in range(50):
        x = 0.5 * x + 1
    return x


CASES = [
    product(256, 256, 256),
    product(1024, 1024, 1024),
    product(2048, 2048, 2048),
    product(1000, 517, 1023),
    product(1, 4096, 4096),
    *(packed_product(m, 4096, 4096) for m in (1, 4, 16, 64, 1024)),
    Case(
        "linear+GELU 512x1024x4096",
        matmul.linear_gelu,
        normal((512, 1024), (4096, 1024), (4096,)),
        numpy_linear_gelu,
        lambda x, w, bias: functional.gelu(functional.linear(x, w, bias), approximate="tanh"),
        lambda x, w, bias: jax.nn.gelu(x @ w.T + bias),
    ),
    Case(
        "softmax 4096x1024",
        reductions.softmax,
        normal((4096, 1024)),
        numpy_softmax,
        lambda x: torch.softmax(x, 1),
        jax.nn.softmax,
    ),
    Case(
        "RMSNorm 4096x1024",
        reductions.rms_norm,
        normal((4096, 1024), (1024,)),
        rms_norm(np),
        lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6),
        rms_norm(jnp),
    ),
    Case(
        "axpy 4M",
        lambda x, y: elementwise.axpy(x, y, 2.5),
        normal((1 << 22,), (1 << 22,)),
        lambda x, y: 2.5 * x + y,
        lambda x, y: torch.add(y, x, alpha=2.5),
        lambda x, y: 2.5 * x + y,
    ),
    Case(
        "causal attention 1x8x1024x64",
        lambda q, k, v: attention.attention(q, k, v, causal=True),
        normal(*[(1, 8, 1024, 64)] * 3),
        causal_attention(np, numpy_softmax),
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True),
        causal_attention(jnp, jax.nn.softmax),
    ),
    Case(
        "layer norm 4096x1024",
        reductions.layer_norm,
        normal((4096, 1024), (1024,), (1024,)),
        layer_norm(np),
        lambda x, w, b: functional.layer_norm(x, w.shape, w, b),
        layer_norm(jnp),
    ),
    Case(
        "SwiGLU 1024x4096",
        elementwise.swiglu,
        normal((1024, 4096), (1024, 4096)),
        lambda g, u: g / (1 + np.exp(-g)) * u,
        lambda g, u: functional.silu(g) * u,
        lambda g, u: jax.nn.silu(g) * u,
    ),
    Case(
        "cross entropy 256x50257",
        reductions.cross_entropy,
        lambda: [*normal((256, 50257))(), RNG.integers(0, 50257, 256)],
        cross_entropy(np),
        lambda x, labels: functional.cross_entropy(x, labels, reduction="none"),
        cross_entropy(jnp),
    ),
    Case(
        "embedding 8192 of 50257x768",
        elementwise.embed,
        lambda: [*normal((50257, 768))(), RNG.integers(0, 50257, 8192, np.int32)],
        lambda table, ids: table.take(ids, axis=0),
        lambda table, ids: functional.embedding(ids, table),
        lambda table, ids: table[ids],
    ),
    Case(
        "3x3 convolution 8x56x56x64 to 64",
        convolution.conv3x3,
        normal((8, 56, 56, 64), (3, 3, 64, 64)),
        None,
        torch_convolution,
        lambda x, w: jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")),
    ),
    Case(
        "transpose 2048x2048",
        elementwise.transpose,
        normal((2048, 2048)),
        lambda x: np.ascontiguousarray(x.T),
        lambda x: x.T.contiguous(),
        jnp.transpose,
    ),
    Case(
        "column sums 4096x4096",
        reductions.column_sums,
        normal((4096, 4096)),
        lambda x: x.sum(0),
        lambda x: x.sum(0),
        lambda x: x.sum(0),
    ),
    Case(
        "cumsum 4096x1024",
        reductions.cumsum,
        normal((4096, 1024)),
        lambda x: x.cumsum(1),
        lambda x: x.cumsum(1),
        lambda x: x.cumsum(1),
    ),
    Case(
        "bf16 matmul 1024x1024x1024",
        matmul.matmul,
        normal((1024, 1024), (1024, 1024), dtype=ml_dtypes.bfloat16),
        lambda a, b: (a.astype(np.float32) @ b.astype(np.float32)).astype(a.dtype),
        torch.matmul,
        jnp.matmul,
        tolerance=1e-2,
    ),
    Case(
        "int8 matmul 1024x1024x1024",
        matmul.matmul_i8,
        lambda: list(RNG.integers(-128, 128, (2, 1024, 1024), np.int8)),
        None,  # it has no integer BLAS
        torch._int_mm,
        lambda a, b: jnp.matmul(a, b, preferred_element_type=jnp.int32),
        tolerance=0,
    ),
]
CASES += [
    Case(
        "workload: MLP 2048x256x1024",
        wsp.schedule(workloads.mlp, wsp.Schedule.load(Path(workloads.__file__).with_name("mlp.toml"))),
        normal((2048, 256), (256, 1024), (1024, 256)),
        mlp(lambda h: np.maximum(h, 0, out=h)),
        mlp(torch.relu_),
        mlp(jax.nn.relu),
    ),
    Case(
        "workload: 25 layers of 2 kernels, 8x64",
        workloads.layers,
        normal((8, 64), (25, 64, 64)),
        layers(np),
        layers(torch),
        layers(jnp),
    ),
    Case("workload: 50 elementwise kernels of 1024", fifty, normal((1024,)), fifty_steps, fifty_steps, fifty_steps),
]
