"""What `htp report` puts on its page. test_report_browser.py has what the page does."""

import json
import random
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from report_support import GRAPH, KERNELS, block, section, source_lines

import htp
import htp_csp as csp
import htp_tile as tl
import htp_tools
from htp.cli import main
from htp_tile import sources
from htp_tools.reporting import snapshots

EXAMPLES = Path(__file__).parents[2] / "examples"
N = tl.dims("N")


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """In a folder that has kernels.py. Each command starts as a new process would, knowing no source."""
    monkeypatch.chdir(tmp_path)
    Path("kernels.py").write_text(KERNELS)

    def run(line):
        monkeypatch.setattr(sources, "_known", {})
        with pytest.raises(SystemExit) as stopped:
            main(shlex.split(line))
        return stopped.value.code or 0, *capfd.readouterr()

    return run


def reported(cli, words):
    status, out, err = cli(f"report {words} --json")
    assert status == 0, err
    result = json.loads(out)
    return result, Path(result["path"]).read_text()


def lines_from(page, listing, number):
    """Those of a listing that are linked to this line of the source."""
    origins, place = block(page, "index")["origins"], list(source_lines(page)).index(number)
    pairs = ((line, origins[at]) for line, at in zip(listing["lines"], listing["origins"], strict=True) if at)
    return [line for line, origin in pairs if place in origin["own"] + origin["through"]]


@pytest.mark.parametrize(
    ("target", "file", "store", "memory"),
    [
        ("cpu", ".mlir", "store", "of l2"),
        ("cuda", ".cu", "tanh", "register"),
        ("pto", ".cpp", "TSTORE", "ub"),
        ("aie", ".cc", "tanh", "core tile"),
        ("numpy", ".py", "op.store", "Arguments and results: 768 KiB"),
    ],
)
def test_a_package_alone_gives_a_page_on_each_target(cli, target, file, store, memory):
    assert cli(f"compile kernels.py:blend --target {target} -o package")[0] == 0
    result, page = reported(cli, "package")
    assert result["path"] == "blend-report.html" and result["sources"] == {"kernels.py": "found"}
    emitted = block(page, "unit-0")["files"][0]
    assert emitted["path"].endswith(file)
    assert any(store in line for line in lines_from(page, emitted, 16))
    assert not any(store in line for line in lines_from(page, emitted, 13))
    assert memory in section(page, "memory") and "The report chose gain, N" in section(page, "memory")
    assert "blend is one task" in section(page, "tasks") or "core (0, 2)" in section(page, "tasks")
    assert "Pipeline" in section(page, "decisions")
    assert ("of the roof" in section(page, "roofline")) == (target == "cpu")
    assert ("There is no roof and no time" in section(page, "roofline")) == (target != "cpu")


def test_every_pass_is_there_and_its_changes_give_its_text(cli):
    cli("compile kernels.py:blend --target cpu -o package")
    stages = block(reported(cli, "package --no-run")[1], "unit-0")["stages"]
    passes = [each["name"] for each in htp.load("package").manifest["passes"] if each["snapshot"]]
    assert [each["name"] for each in stages] == ["capture", *passes]
    lines = stages[0]["lines"]
    for stage in stages[1:]:
        written = Path("package", stage["path"]).read_text().split("\n")[stage["first"] - 1 :]
        lines = patched(lines, stage.get("lines", lines), stage["changes"])
        assert all(whole.strip().startswith(line.strip()) for line, whole in zip(lines, written, strict=False))
        assert "".join(written[len(lines) :]).startswith("SIGNATURE")


def patched(old, new, changes):
    lines = list(old)
    for start, stop, first, last in reversed(changes):
        lines[start:stop] = new[first:last]
    return lines


@pytest.mark.parametrize("most", [30, 10**9])
def test_changes_turn_any_text_into_any_other(monkeypatch, most):
    monkeypatch.setattr(snapshots, "_MOST_COMPARISONS", most)
    generator = random.Random(0)
    for _ in range(300):
        old = [str(generator.randrange(60)) for _ in range(generator.randrange(40))]
        new = [
            generator.choice([line] * 4 + [str(generator.randrange(60))]) for line in old if generator.random() < 0.9
        ]
        new[3:3] = generator.sample(old, min(len(old), 2))
        assert patched(old, new, snapshots.changes(old, new)) == new


def test_a_line_that_a_pass_merged_is_linked_to_what_took_it_in(cli):
    page = reported(cli, "kernels.py:blend --target cpu --no-run")[1]
    last = [each for each in block(page, "unit-0")["stages"] if "lines" in each][-1]
    assert any("vec.read" in line for line in lines_from(page, last, 15))
    assert any("def tanh" in line for line in lines_from(page, last, 7))
    assert not any("op.empty" in line for line in lines_from(page, last, 15))


def test_only_the_compiled_functions_are_shown(cli):
    page = reported(cli, "kernels.py:blend --target numpy")[1]
    assert source_lines(page) == {at: KERNELS.split("\n")[at - 1] for at in (6, 7, *range(10, 18))}
    assert "not for the page" not in page and str(Path.cwd()) not in page


@pytest.mark.parametrize(
    ("edited", "status"),
    [
        (None, "missing"),
        ("\n" + KERNELS, "changed"),
        (KERNELS.replace("tanh", "exp"), "changed"),
        (KERNELS.replace("mixes two", "adds three"), "changed"),
        ("\0 not ( Python", "changed"),
        (KERNELS.replace("\n", "\r\n") + "LATER = 1", "found"),
    ],
)
def test_lines_are_never_shown_against_another_source(cli, edited, status):
    cli("compile kernels.py:blend --target numpy -o package")
    Path("kernels.py").unlink() if edited is None else Path("kernels.py").write_bytes(edited.encode())
    result, page = reported(cli, "package")
    assert result["sources"] == {"kernels.py": status}
    shown = source_lines(page)
    assert all(text == KERNELS.split("\n")[at - 1] for at, text in shown.items())
    assert {7, 11, 15, 16} <= set(shown) and (12 in shown) == (status == "found")
    assert bool(block(page, "index")["sources"][0]["note"]) == (status != "found")


def test_a_moved_package_finds_its_source_where_it_is_told(cli, tmp_path_factory):
    cli("compile kernels.py:blend --target numpy -o package")
    elsewhere = tmp_path_factory.mktemp("elsewhere") / "deep" / "down"
    elsewhere.mkdir(parents=True)
    shutil.move("kernels.py", elsewhere)
    shutil.move("package", "moved")
    assert reported(cli, "moved")[0]["sources"] == {"kernels.py": "missing"}
    for hint in (elsewhere.parent, elsewhere / "kernels.py"):
        assert reported(cli, f"moved --source {hint}")[0]["sources"] == {"kernels.py": "found"}
    assert "there is no source at nowhere" in cli("report moved --source nowhere")[2]


@pytest.mark.parametrize(
    ("program", "drawn"), [("workloads.py:mlp", "linear#1"), ("pipelines.py:one_block", "multiply")]
)
def test_tasks_and_processes_are_drawn(cli, program, drawn):
    page = reported(cli, f"{EXAMPLES / program} --target numpy --set T=f32")[1]
    assert drawn in section(page, "tasks") and "is one task" not in section(page, "tasks")


def test_a_graphs_kernels_are_linked_to_the_lines_that_they_came_from(cli):
    Path("model.py").write_text(GRAPH)
    page = reported(cli, "model.py:twice --target cpu --shape M=64,N=32 --no-run")[1]
    titles = [each["title"] for each in block(page, "index")["units"]]
    first, last = (block(page, f"unit-{at}")["files"][0] for at in (1, len(titles) - 1))
    assert lines_from(page, first, 9) and not lines_from(page, first, 11) and lines_from(page, last, 11)
    assert all(title in section(page, "tasks") for title in titles[1:])
    assert "f32[64, 32] 8 KiB" in section(page, "memory") and "temporaries, reusing" in section(page, "memory")


def test_the_roofline_has_the_work_of_the_arguments_and_times_only_a_run(cli):
    x = np.ones(3000, np.float32)
    cli("compile kernels.py:blend --target cpu -o package")
    timed = htp_tools.report("package", "timed.html", args=(x, x, 2.0))
    assert timed.sizes == {"N": 3000} and "The report chose" not in timed.path.read_text()
    assert f"9 kFLOP {3 * x.nbytes / 1024:.3g} KiB 0.25 memory" in section(timed.path.read_text(), "roofline")
    assert '<g class="dot">' in timed.path.read_text()
    page = htp_tools.report("package", "untimed.html", shape={"N": 3000}, run=False).path.read_text()
    assert '<g class="dot bound">' in page and "of the roof" not in section(page, "roofline")


@tl.kernel
def endless(x: tl.Tensor[tl.f32, N]):
    while x[0] != 12345:
        x[1] = x[1] + 1


@tl.kernel
def demanding(x: tl.Tensor[tl.f32, N]):
    assert N == 7, "seven, please"
    x[:] = x[:] + 1


@csp.process(host=True)
def speak(words: list, out: csp.Out[int]):
    for word in words:
        out.put(len(word))


@csp.process
def listen(lengths: csp.In[int], total: tl.Tensor[tl.i64, 1]):
    for length in lengths:
        total[0] += length


@csp.pipeline
def hosted(words: list, total: tl.Tensor[tl.i64, 1]):
    lengths = csp.channel(int, capacity=2)
    speak(words, lengths)
    listen(lengths, total)


@pytest.mark.parametrize(
    ("kernel", "why"), [(endless, "depend on its data"), (demanding, "seven, please"), (hosted, "needs Python")]
)
def test_a_program_that_cannot_take_made_up_arguments_still_gets_a_page(cli, kernel, why):
    made = htp_tools.report(kernel, target="cpu")
    assert why in " ".join(made.notes) and why in section(made.path.read_text(), "roofline")


def test_nothing_but_a_page_is_replaced(cli):
    cli("compile kernels.py:blend --target numpy -o package")
    Path("blend-report.html").write_text("my own")
    for words in ("", "-o kernels.py", "-o package/manifest.json"):
        status, _, err = cli(f"report package {words}")
        assert status == 1 and "is not a report" in err
    assert Path("kernels.py").read_text() == KERNELS and Path("blend-report.html").read_text() == "my own"
    assert "cannot write" in cli("report package -o kernels.py/page.html")[2]
    for words, path in [("-o blend-report.html", "blend-report.html"), ("", "blend-report.html"), ("-o a/b/", "a/b")]:
        assert cli(f"report package {words}")[1].splitlines()[-1].startswith(f"wrote {path}")
    assert "has no dim `Q`" in cli("report package --shape Q=3")[2]


def test_an_imported_model_is_shown_against_its_text(cli):
    pytest.importorskip("jaxlib")
    shutil.copy(Path(__file__).parents[1] / "graph" / "stablehlo" / "tensorflow.mlir", "model.mlir")
    result, page = reported(cli, "model.mlir --target numpy")
    assert sorted(result["sources"].values()) == ["found", "generated"]
    assert any("stablehlo." in text for text in source_lines(page).values())
