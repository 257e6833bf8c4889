"""The speed report and the picture."""

import json
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from handmade_designs import checked, device, fifo, matmul, move, sequence, through_a_core, wait
from hypothesis import given
from hypothesis import strategies as st

import htp
from htp_aie.picture import draw
from htp_aie.report import measure
from htp_aie.report.speed import speed_report
from htp_aie.report.text import report_files
from htp_tile.pictures.dot import as_dot
from htp_tile.pictures.svg import as_svg


def tensor(name, buffer, offset, shape, strides, dtype="i32"):
    place = {"buffer": buffer, "offset": offset, "strides": strides}
    return {"name": name, "role": "parameter", "dtype": dtype, "shape": shape, **place}


def launch(*tensors, devices=("main",), status=None):
    launches = [{"device": name} for name in devices]
    return {"device": "npu1", "buffers": [{}] * 3, "tensors": tensors, "status": status, "launches": launches}


def package(**files):
    files = {f"codegen/{name.replace('_', '.')}": text.encode() for name, text in files.items()}
    manifest = {"artifacts": [{"path": path} for path in files]}
    target = SimpleNamespace(name="aie:npu1")
    return SimpleNamespace(name="f", path=Path("out"), target=target, manifest=manifest, read=files.get)


MATRICES = launch(*(tensor(name, at, 0, [256, 256], [1024, 4]) for at, name in enumerate("abc")))
MATMUL = package(aie_mlir=matmul(256, 4), launch_json=json.dumps({"abi": 1, **MATRICES}))


def test_a_matmuls_report():
    report = measure(MATMUL)
    (only,) = report["launches"]
    assert (report["format"], only["cores_used"], only["cores"], only["transfers"]) == (1, 16, 16, 48)
    assert only["double_buffered"]
    assert only["memory"][:2] == [
        {"column": 0, "row": 1, "used": 2 * (4096 + 4096 + 16384), "capacity": 524288},
        {"column": 0, "row": 2, "used": 1024 + 6 * 4096, "capacity": 65536},
    ]
    assert [(each["times_read"], each["times_written"]) for each in report["tensors"]] == [(2, 0), (2, 0), (0, 1)]
    files = report_files(checked(matmul(256, 4)), MATRICES)
    assert json.loads(files["codegen/report/speed.json"]) == report
    assert "16 of 16 cores" in files["codegen/report/speed.txt"]


def test_a_single_buffer_is_named():
    (only,) = speed_report(checked(device(fifo("a", "00", "02"), fifo("b", "00", "02 03", [2, 2, 1]))), launch())[
        "launches"
    ]
    assert (only["double_buffered"], only["single_buffered_fifos"]) == (False, ["b"])


def test_filler_dump_and_status_are_apart_and_each_launch_counts():
    tensors = tensor("x", 0, 0, [4, 5], [16, 2], "bf16"), tensor("y", 1, 32, [8], [4]), tensor("none", 1, 0, [0], [4])
    status = {"buffer": 1, "offset": 0, "records": 1, "words": 4}
    report = speed_report(checked(through_a_core()), launch(*tensors, devices=["main"] * 2, status=status))
    assert [(each["bytes"], each["bytes_read"], each["bytes_written"]) for each in report["tensors"]] == [
        (40, 128, 0),
        (32, 0, 64),
        (0, 0, 0),
    ]
    assert (report["filler_bytes"], report["dump_bytes"], report["status_bytes"]) == (384, 384, 64)
    assert (len(report["launches"]), report["bytes_read"], report["bytes_written"]) == (2, 512, 512)


@given(st.lists(st.integers(1, 3), min_size=4, max_size=4), st.lists(st.integers(1, 9), min_size=3, max_size=3))
def test_bytes_go_to_tensors_by_address(sizes, strides):
    strides = [strides[0] - 1, *strides[1:], 1]
    parts = fifo("f", "02", "00", type="memref<1xi32>"), sequence(move("f", 0, 0, sizes, strides, 2), wait("f"))
    report = speed_report(checked(device(*parts)), launch(tensor("x", 0, 12, [7], [4]), tensor("y", 0, 40, [9], [4])))
    words = 2 + np.tensordot(strides, np.indices(sizes), 1)
    expected = 4 * np.histogram(words, [3, 10, 18.5])[0]
    assert [each["bytes_written"] for each in report["tensors"]] == list(expected)
    assert report["dump_bytes"] == 4 * words.size - expected.sum()


def test_a_package_with_no_design():
    assert draw(package(source_cpp="")) is None
    with pytest.raises(htp.Error, match="aie.no-design"):
        measure(package(launch_json='{"abi": 1, "specialises": true}'))


def test_the_picture_is_the_placed_array():
    picture = draw(MATMUL)
    nodes = {node.position: node for node in picture.nodes}
    assert nodes[0, 5].lines == ("shim (0, 0)", "in C0", "out A0", "out B0")
    assert nodes[3, 0].lines[:3] == ("core (3, 5)", "25.0 of 64 KiB used", "in a3: 2 x 4,096 B")
    assert {edge.target for edge in picture.edges if edge.label == "a3"} == {nodes[x, 0].id for x in range(4)}
    boxes = [each for each in ElementTree.fromstring(as_svg(picture)) if each.get("class") == "node"]
    assert [len({box.get(axis) for box in boxes}) for axis in "xy"] == [4, 6]
    assert as_dot(picture).count('!"') == 24


def test_each_device_has_its_own_rows_and_shared_memory_is_dashed():
    devices = device(fifo("near", "02", "03"), name="one"), device(fifo("far", "02", "04"), name="two")
    picture = draw(package(aie_mlir="module {\n" + "\n".join(devices) + "}"))
    assert len({node.position for node in picture.nodes}) == 48
    assert [(edge.label, edge.is_dashed) for edge in picture.edges] == [("near", True), ("far", False)]
