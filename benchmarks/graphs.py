"""Times graphs beside torch.compile and jax.jit, and prints Markdown tables.

    python benchmarks/graphs.py [fused] [gpt2] [compiling] [scaling]

`gpt2` and `compiling` need `transformers`; the weights are random. A time is the best call of all rounds.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from typing import Any

import numpy as np
from contest import best_times

import htp
import htp_graph as graph
import htp_tile as tl

ROUNDS, PAUSE = 5, 0.15


def fused_cases() -> Any:
    """Each is a function of `xp`, which is `tl` or `torch` or `jax.numpy`, and of the arrays."""

    def normed(xp: Any, x: Any, axis: int = -1) -> Any:
        centred = x - xp.mean(x, axis=axis, keepdims=True)
        return centred / xp.sqrt(xp.mean(centred * centred, axis=axis, keepdims=True) + 1e-5)

    def softmax(xp: Any, x: Any) -> Any:
        powers = xp.exp(x - getattr(xp, "amax" if xp is not tl else "max")(x, axis=-1, keepdims=True))
        return powers / xp.sum(powers, axis=-1, keepdims=True)

    def gelu(xp: Any, x: Any) -> Any:
        return 0.5 * x * (1 + xp.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))

    def rms(xp: Any, x: Any) -> Any:
        return x / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + 1e-6)

    rows, row = (2048, 768), (768,)
    return {
        "sigmoid(a + b), 262144x4": (lambda xp, a, b: 1 / (1 + xp.exp(-(a + b))), [(262144, 4)] * 2),
        "bias and GELU, 2048x768": (lambda xp, x, b: gelu(xp, x + b), [rows, row]),
        "residual and layer norm, 2048x768": (lambda xp, x, y, w, b: normed(xp, x + y) * w + b, [rows, rows, row, row]),
        "RMS norm and gate, 2048x768": (lambda xp, x, g, w: rms(xp, x) * w * g / (1 + xp.exp(-g)), [rows, rows, row]),
        "masked softmax, 12x512x512": (lambda xp, x, m: softmax(xp, x * 0.125 + m), [(12, 512, 512), (512, 512)]),
        "standardised columns, 2048x768": (lambda xp, x: normed(xp, x, 0), [rows]),
    }


def row(name: str, times: dict[str, float], unit: float = 1e3) -> None:
    ratio = min(seconds for who, seconds in times.items() if who != "HTP") / times["HTP"]
    print(f"| {name} | {' | '.join(f'{each * unit:.3g}' for each in times.values())} | **{ratio:.2f}** |", flush=True)


def heading(*columns: str) -> None:
    print(f"\n| {' | '.join(columns)} |\n|---{'|--:' * (len(columns) - 1)}|")


def fused_calls(body: Any, shapes: Any) -> dict[str, Any]:
    import jax
    import torch

    arrays = [np.random.default_rng(0).standard_normal(each, np.float32) for each in shapes]
    tensors, on_device = list(map(torch.tensor, arrays)), list(map(jax.numpy.array, arrays))
    ours = graph.traced("fused", [tl.Tensor[(tl.f32, *each)] for each in shapes], lambda *x: body(tl, *x)).on("cpu")
    torch.compiler.reset()
    compiled, jitted = torch.compile(lambda *x: body(torch, *x), dynamic=False), jax.jit(lambda *x: body(jax.numpy, *x))
    return {
        "HTP": lambda: ours(*arrays),
        "torch.compile": lambda: compiled(*tensors),
        "jax.jit": lambda: jitted(*on_device).block_until_ready(),
    }


def fused() -> None:
    heading("ms", "HTP", "torch.compile", "jax.jit", "fastest peer / HTP")
    for name, case in fused_cases().items():
        calls = fused_calls(*case)
        for call in calls.values():
            np.testing.assert_allclose(call(), calls["HTP"](), atol=1e-4, rtol=1e-4)
        row(name, best_times(calls, ROUNDS, PAUSE))


def gpt2_model() -> tuple[Any, Any]:
    import torch
    import transformers

    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False)).eval()
    return model, torch.randint(0, model.config.vocab_size, (1, 128))


def jax_gpt2(model: Any, ids: Any) -> Any:
    """The same model, with the same weights."""
    import jax
    import jax.numpy as jnp

    def forward(w: Any, ids: Any) -> Any:
        def norm(x: Any, name: str) -> Any:
            return jax.nn.standardize(x, epsilon=1e-5) * w[f"{name}.weight"] + w[f"{name}.bias"]

        def dense(x: Any, name: str) -> Any:
            return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

        x = w["wte.weight"][ids] + w["wpe.weight"][: ids.shape[1]]
        for at in (f"h.{each}" for each in range(model.config.n_layer)):
            parts = jnp.split(dense(norm(x, f"{at}.ln_1"), f"{at}.attn.c_attn"), 3, axis=-1)
            heads = (each.reshape(*ids.shape, model.config.n_head, -1) for each in parts)
            x += dense(jax.nn.dot_product_attention(*heads, is_causal=True).reshape(x.shape), f"{at}.attn.c_proj")
            x += dense(jax.nn.gelu(dense(norm(x, f"{at}.ln_2"), f"{at}.mlp.c_fc")), f"{at}.mlp.c_proj")
        return norm(x, "ln_f") @ w["wte.weight"].T

    weights = {name: jnp.array(each.numpy()) for name, each in model.transformer.state_dict().items()}
    jitted, on_device = jax.jit(forward), jnp.array(ids.numpy())
    return lambda: jitted(weights, on_device).block_until_ready()


def gpt2() -> None:
    import torch

    model, ids = gpt2_model()
    runs = {"HTP": torch.compile(model, backend="htp"), "torch.compile": torch.compile(model), "PyTorch": model}
    calls = {name: lambda run=run: run(ids).logits for name, run in runs.items()} | {"jax.jit": jax_gpt2(model, ids)}
    for call in calls.values():
        np.testing.assert_allclose(call(), model(ids).logits, atol=1e-4)
    heading("ms", *calls, "fastest peer / HTP")
    row("GPT-2, 128 tokens", best_times(calls, 10, PAUSE))


def first_call(backend: str) -> None:
    import torch

    model, ids = gpt2_model()
    start = time.perf_counter()
    torch.compile(model, backend=backend)(ids)
    print(json.dumps(time.perf_counter() - start))


def compiling() -> None:
    times = {}
    for name, backend in (("HTP", "htp"), ("torch.compile", "inductor"), ("Dynamo alone", "eager")):
        with tempfile.TemporaryDirectory() as empty:
            caches = dict.fromkeys(("HTP_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), empty)
            command = [sys.executable, "-c", f"import graphs; graphs.first_call({backend!r})"]
            done = subprocess.run(command, env=os.environ | caches, cwd=sys.path[0], capture_output=True, check=True)
        times[name] = json.loads(done.stdout.splitlines()[-1])
    heading("s, with empty caches", *times, "HTP / torch.compile")
    cells = " | ".join(f"{each:.1f}" for each in times.values())
    print(f"| GPT-2, the first call | {cells} | **{times['HTP'] / times['torch.compile']:.2f}** |")


def layered(operators: int) -> htp.Program:
    def body(x: Any, w: Any, b: Any) -> Any:
        for _ in range(operators // 5):
            x = x + tl.tanh(x @ w + b) * 0.5
        return x

    return graph.traced("layered", [tl.Tensor[tl.f32, 32, 64], tl.Tensor[tl.f32, 64, 64], tl.Tensor[tl.f32, 64]], body)


def scaling() -> None:
    heading("operators", "s to compile", "ms an operator")
    htp.compile(layered(50), "cpu")  # its few kernels are then in the cache, which leaves the graph's own time
    for operators in (100, 1000, 10_000):
        start = time.perf_counter()
        htp.compile(layered(operators), "cpu")
        print(f"| {operators} | {(took := time.perf_counter() - start):.2f} | {took / operators * 1e3:.2f} |")


if __name__ == "__main__":
    parts = {each.__name__: each for each in (fused, gpt2, compiling, scaling)}
    with tempfile.TemporaryDirectory() as cache:
        os.environ["HTP_CACHE_DIR"] = cache
        for each in sys.argv[1:] or parts:
            parts[each]()
