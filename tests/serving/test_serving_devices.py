"""The served model's own source, on the simulated devices."""

import json
import os
from dataclasses import replace

import llama_reference as reference
import numpy as np
import pytest
import tiny_llama
import weights
from checkpoint import Checkpoint, Config
from formats import FORMATS
from forward import decoder_layer, forward_step, schedule
from llama_kernels import BLOCK, PAGE
from model import Chunk, Model

import htp
import htp_tile as tl
import htp_wsp as wsp
from htp_pto.runtime import headers

SMALLER = {"hidden_size": 32, "intermediate_size": 48}
CONFIG = tiny_llama.CONFIG | SMALLER
TENSORS = tiny_llama.tensors(CONFIG)


@pytest.fixture
def checkpoint(tmp_path):
    return Checkpoint(tiny_llama.write(tmp_path, **SMALLER))


def launches(package):
    """For each way through the host's program, the launches that it makes."""

    def ways(steps):
        found = [[]]
        for step in steps:
            assert step["op"] != "loop"
            own = ways(step["then"]) + ways(step["else"]) if step["op"] == "if" else [[step] * (step["op"] == "launch")]
            found = [before + each for before in found for each in own]
        return found

    return ways(json.loads(package.read("codegen/launch.json"))["steps"])


@pytest.mark.parametrize("device", ["cuda", "pto", "aie"])
def test_a_decoder_layer_for_a_chunk_and_then_a_token(device, checkpoint, monkeypatch):
    if device == "pto":
        monkeypatch.setenv("PTO_ISA_ROOT", os.environ.get("PTO_ISA_ROOT") or str(headers.obtain()))
    config, form = checkpoint.config, replace(FORMATS["f32"], is_packed=False)
    package = htp.compile(decoder_layer(config, form, tl.f32), device)
    own = [each[0] for each in weights.of_layers(checkpoint, form)]
    angles = np.arange(config.context)[:, None] * checkpoint.frequencies()
    turns = np.stack([np.cos(angles), np.sin(angles)], 1).astype(np.float32)
    keys = np.ones((3, config.kv_heads, config.head_size, PAGE), np.float32)
    values = np.ones((3, config.kv_heads, PAGE, config.head_size), np.float32)
    rows = np.random.default_rng(0).normal(size=(PAGE + 2, config.hidden)).astype(np.float32)
    expected = reference.layer(CONFIG, TENSORS, 0, rows)
    for span in range(PAGE + 1), range(PAGE + 1, PAGE + 2):
        blocks = [(at - span.start, min(span.stop - at, BLOCK), at, 0) for at in span[::BLOCK]]
        package.simulate(x := rows[span], np.int32(blocks), np.int32([[2, 0]]), turns, keys, values, *own)
        np.testing.assert_allclose(x, expected[span], atol=2e-5)


def test_the_step_runs_as_one_launch_on_the_emulated_gpu(checkpoint):
    model, first, second = Model(checkpoint, pages=3, target="cuda", simulate=True), [5, 9, 200, 31], [7, 8]
    assert {len(each) for each in launches(model.package)} == {1}
    prefill = model.step([Chunk(first[:3], 0, [2], logits=3)])
    mixed = model.step([Chunk(first[3:], 3, [2]), Chunk(second, 0, [0], logits=2)])
    expected = [reference.logits(CONFIG, TENSORS, each) for each in (first, second)]
    np.testing.assert_allclose(np.concatenate([prefill, mixed]), np.concatenate(expected), atol=2e-5)


@pytest.mark.skipif(not os.environ.get("HTP_SLOW_TESTS"), reason="NVRTC takes half a minute; set HTP_SLOW_TESTS=1")
def test_the_step_of_the_default_model_compiles_to_one_launch():
    config, form = Config(30, 576, 1536, 9, 3, 64, 49152, 8192), replace(FORMATS["f32"], is_packed=False)
    package = htp.compile(wsp.schedule(forward_step(config, form, form, tl.f32), schedule(form)), "cuda")
    for (launch,) in launches(package):
        assert package.read(f"codegen/{launch['symbol']}.cubin").startswith(b"\x7fELF")
