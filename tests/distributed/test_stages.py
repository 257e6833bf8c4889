"""Processes and segments on different ranks."""

import pytest
from job_running import HERE, mpiexec, passed

import htp
import htp_csp as csp
import htp_tile as tl
import htp_wsp as wsp

CHECKS = {
    2: ["a_farm", "hosts_and_back_pressure", "a_caller_feeds_and_drains", "bad_places", "segments"],
    4: ["a_farm", "hosts_and_back_pressure", "segments"],
}


@pytest.mark.parametrize("ranks", CHECKS)
def test_stages_on_real_processes(ranks):
    assert passed(mpiexec(ranks, HERE / "stage_checks.py", *CHECKS[ranks])) == set(CHECKS[ranks])


def test_a_failure_or_a_deadlock_ends_the_call_on_every_rank():
    ended = mpiexec(2, HERE / "stage_checks.py", "failures")
    assert ended.status and "passed failures" in ended.out, str(ended)


Rows = tl.Tensor[tl.i64, 4, 1]


@csp.process
def source(out: csp.Out[int]):
    out.put(5)


@csp.process
def sink(src: csp.In[int], y: tl.Tensor[tl.i64, 1]):
    for i in range(1):
        y[i] = src.get()


@csp.pipeline
def pair(y: tl.Tensor[tl.i64, 1]):
    link = csp.channel(int)
    source(link)
    sink(link, y)


@wsp.workload
def pairs(y: Rows):
    for row in tl.parallel(4, size=1):
        pair(y[row.start])


@pytest.mark.parametrize(
    ("program", "name", "target", "code", "text"),
    [
        (pair, "sunk", "cpu", "wsp.unknown-loop", "sink"),
        (pair, "sink.i", "cpu", "wsp.unsupported", "not a process"),
        (pair, "sink", "cuda:sm_80", "wsp.unsupported", "channels.hosts"),
        (pairs, "pair.sink", "cpu", "wsp.unsupported", "inside a parallel loop"),
    ],
)
def test_what_cannot_go_to_a_rank(program, name, target, code, text):
    with pytest.raises(htp.Error, match=text) as caught:
        htp.check(wsp.schedule(program, wsp.map(name, "rank")), target)
    assert caught.value.code == code


def test_a_pin_is_checked_and_stored():
    for level, options in [("rank", {"at": -1}), ("rank", {"at": 1, "count": 2}), ("core", {"at": 0})]:
        with pytest.raises(htp.Error, match="the `at` of `map`"):
            wsp.map("sink", level, **options)
    schedule = wsp.Schedule(wsp.map("sink", "rank", at=0))
    assert wsp.Schedule.from_data(schedule.to_data()) == schedule != wsp.Schedule(wsp.map("sink", "rank"))
