"""Python in a pipeline: host processes, and a caller that feeds and drains."""

import queue
import threading
import time

import numpy as np
import pytest
from csp_parts import Block, Counts, N, Vector, add_one, count, ramp, refusal, total, verdict

import htp
import htp_csp as csp
import htp_tile as tl
from htp_async.channels.ends import LONGEST_DOZE, Station


@csp.process(host=True)
def words(text, out: csp.Out[object]):
    for word in text.split():
        out.put(word)


@csp.process(host=True)
def encode(src: csp.In[object], out: csp.Out[Block], scale):
    for word in src:
        out.put([scale * ord(each) for each in word])


@csp.process(host=True)
def collect(src: csp.In[Block], found: list):
    found.extend(src)


def test_host_and_compiled_processes_share_channels(target):
    @csp.pipeline
    def program(text: str, found: list, scale: int):
        texts, (codes, raised) = csp.channel(object), csp.channels(Block, 2)
        words(text, texts)
        encode(texts, codes, scale + 1)
        add_one(codes, raised)
        collect(raised, found)

    for text in ("ab c", "", "xyz " * 50):
        program.on(target)(text, found := [], 1)
        assert [each.tolist() for each in found] == [[2 * ord(c) + 1 for c in word] for word in text.split()]
    assert verdict(program) == ("proved", "watched") and refusal(program, "cuda:sm_80").code == "csp.unsupported"
    with pytest.raises(htp.Error, match="needs Python for `words`"):
        htp.compile(program, target)(1)


def test_a_host_takes_tensors_and_objects_from_around_it(target):
    log = []

    @csp.process(host=True)
    def store(srcs: list[csp.In[int]], y, scratch, log):
        while (ready := csp.select(*srcs)) >= 0:
            y[ready] += srcs[ready].get()
        scratch[:] = 7
        log.append(y.shape)

    @csp.pipeline
    def program(y: Counts):
        numbers, scratch = csp.channels(int, 2, capacity=0), tl.empty((3,), tl.i64)
        count(5, numbers[0])
        count(100, numbers[1])
        store(numbers, y[1::2], scratch, log)
        y[0] = scratch[:].sum()

    program.on(target)(y := np.zeros(4, np.int64))
    assert y.tolist() == [21, 10, 0, 4950] and log == [(2,)]


@csp.process(host=True)
def act(action, out: csp.Out[int]):
    action(out)


@csp.pipeline
def acting(action: object, other: object, y: Counts):
    first, second, both = csp.channels(int, 3)
    act(action, first)
    act(other, second)
    csp.merge([first, second], both)
    total(both, y)


def test_a_host_s_exception_stops_everyone(target):
    def fail(out):
        out.put(1)
        raise ValueError("no such token")

    def flood(out):
        while True:
            out.put(1)

    release = threading.Event()
    for other in (flood, lambda out: release.wait()):
        with pytest.raises(htp.Error, match="`act#0` raised ValueError: no such token") as caught:
            acting.on(target)(fail, other, np.zeros(1, np.int64))
        assert isinstance(caught.value.__cause__, ValueError) and "no such token" in caught.value.where.text
        assert "`total`" in str(caught.value.notes)
    release.set()


@pytest.mark.parametrize("item", [1.5, "1", [1], (1, 2), None, 2**70])
def test_a_host_s_items_are_checked(target, item):
    with pytest.raises(htp.Error, match="`first|carries one int64") as caught:
        acting.on(target)(lambda out: out.put(item), lambda out: None, np.zeros(1, np.int64))
    assert caught.value.code == "csp.protocol" and caught.value.where.file == __file__


def test_a_deadlock_through_a_host_is_found(target):
    @csp.process(host=True)
    def wait_first(src: csp.In[int], out: csp.Out[int]):
        out.put(src.get())

    @csp.process
    def echo(src: csp.In[int], out: csp.Out[int]):
        out.put(src.get())

    @csp.pipeline
    def program(y: Counts, sleeper: object):
        there, back, other = csp.channels(int, 3)
        wait_first(back, there)
        echo(there, back)
        act(sleeper, other)
        total(other, y)

    release = threading.Event()
    for sleeper in (lambda out: None, lambda out: release.wait()):
        with pytest.raises(htp.Error, match="`wait_first` waits to get from") as caught:
            program.on(target)(np.zeros(1, np.int64), sleeper)
        assert caught.value.code == "csp.deadlock" and "`echo` waits" in str(caught.value)
    release.set()


@csp.process
def scaled(src: csp.In[Block], out: csp.Out[Block], w: Vector):
    for block in src:
        assert block[0] >= 0, "negative"
        out.put(block * w[N - 1])


@csp.pipeline
def serve(requests: csp.In[Block], replies: csp.Out[Block], w: Vector):
    middle = csp.channel(Block)
    add_one(requests, middle)
    scaled(middle, replies, w)


def started(target, capacity=2):
    requests, replies = csp.channel(Block, capacity), csp.channel(Block, capacity)
    return requests, replies, serve.on(target).start(requests, replies, ramp(3))


@pytest.mark.parametrize("capacity", [0, 2])
def test_a_caller_feeds_and_drains(target, capacity):
    requests, replies, running = started(target, capacity)
    with running:
        for n in range(1, 17):
            requests.put(ramp(n))
            assert np.array_equal(replies.get(), 2 * (ramp(n) + 1))
        with pytest.raises(TimeoutError):
            replies.get(timeout=0.01)
        assert csp.select(replies, block=False) == -1 and not replies.closed
        requests.put(ramp(2))
        requests.close()
        assert [each.tolist() for each in replies] == [[2, 4]] and replies.closed
    assert running.done


def test_other_threads_feed_it(target):
    requests, replies, running = started(target)
    feeders = [threading.Thread(target=lambda: [requests.put([1.0]) for _ in range(100)]) for _ in range(3)]
    with running:
        for each in feeders:
            each.start()
        assert sum(replies.get()[0] for _ in range(300)) == 1200


def test_a_caller_that_only_feeds_is_told_of_its_deadlock(target, monkeypatch):
    monkeypatch.setattr(threading, "enumerate", lambda: [threading.current_thread()])
    requests, _, running = started(target)
    with pytest.raises(htp.Error, match="no other thread can feed or drain it") as caught, running:
        for _ in range(100):
            requests.put(ramp(1))
    assert "the caller's end of `requests` waits to put" in str(caught.value) and running.done


def test_a_caller_that_waits_for_a_slow_process_is_in_no_deadlock(monkeypatch):
    @csp.process
    def relay(src: csp.In[int], out: csp.Out[int]):
        for each in src:
            out.put(each)

    @csp.process
    def dawdle(flag: tl.Tensor[tl.i32, 1], src: csp.In[int], out: csp.Out[int]):
        for each in src:
            while tl.atomic_add(flag, 0, 0) == 0:
                pass
            out.put(each)

    @csp.pipeline
    def slow(flag: tl.Tensor[tl.i32, 1], src: csp.In[int], out: csp.Out[int]):
        between = csp.channel(int)
        relay(src, between)
        dawdle(flag, between, out)

    monkeypatch.setattr(threading, "enumerate", lambda: [threading.current_thread()])
    flag, src, out = np.zeros(1, np.int32), csp.channel(int), csp.channel(int)
    with slow.on("cpu").start(flag, src, out):
        src.put(7)
        threading.Timer(0.4, flag.fill, [1]).start()
        assert out.get() == 7


def test_a_failure_reaches_the_caller(target):
    requests, replies, running = started(target)
    requests.put([-5.0])
    for use in (replies.get, running.wait, lambda: requests.put([1.0])):
        with pytest.raises(htp.Error, match="negative"):
            use()


def test_stopping_wakes_whoever_waits(target):
    _, replies, running = started(target)
    errors = queue.Queue()

    def wait():
        try:
            replies.get()
        except htp.Error as error:
            errors.put(error.code)

    threading.Thread(target=wait).start()
    running.stop()
    assert errors.get(timeout=30) == "csp.stopped" and running.wait() is None


def test_misuses_of_a_caller_s_channel(target):
    requests, replies, running = started(target)
    with running:
        wrong = [
            requests.get,
            lambda: requests.put(np.zeros(3)),
            lambda: requests.put(ramp(17)),
            lambda: replies.put(1),
        ]
        wrong += [lambda: serve.start(requests, replies, ramp(3)), lambda: serve(requests, replies, ramp(3))]
        wrong += [lambda: serve.start(csp.channel(int), csp.channel(Block), ramp(3)), csp.channel(int).get]
        wrong += [lambda: serve.start(csp.channel(Block), csp.channel(Block), "weights"), serve.start]
        for each in wrong:
            with pytest.raises(htp.Error) as caught:
                each()
            assert caught.value.hint
        requests.put(ramp(1))
        assert replies.get() == 2


def test_a_list_of_ends_is_started(target):
    @csp.pipeline
    def deal(src: csp.In[int], outs: list[csp.Out[int]]):
        csp.scatter(src, outs)

    for hands in (2, 3):
        src, outs = csp.channel(int, 8), csp.channels(int, hands, 8)
        with deal.on(target).start(src, outs):
            for n in range(6):
                src.put(n)
            src.close()
            assert [list(each) for each in outs] == [list(range(at, 6, hands)) for at in range(hands)]
    with pytest.raises(htp.Error, match="but is a channel of `int`"):
        deal.start(csp.channel(int), csp.channel(int))


def test_a_put_needs_its_item(target):
    requests, _, running = started(target)
    with running, pytest.raises(htp.Error, match="puts nothing into `requests`"):
        requests.put()


def test_a_generator_is_no_host_process():
    def items(out: csp.Out[int]):
        yield 1

    with pytest.raises(htp.Error, match="runs none of it"):
        csp.process(items, host=True)


def test_an_item_wakes_only_the_host_process_that_waits_for_it(target, monkeypatch):
    dozes, doze = [], Station.doze
    monkeypatch.setattr(Station, "doze", lambda *given: (dozes.append(threading.current_thread().name), doze(*given)))

    @csp.process(host=True)
    def ping(out: csp.Out[int], back: csp.In[int], done: csp.Out[int]):
        for i in range(300):
            out.put(i)
            assert back.get() == i

    @csp.process(host=True)
    def pong(src: csp.In[int], back: csp.Out[int]):
        for i in src:
            back.put(i)

    @csp.process(host=True)
    def bystander(done: csp.In[int], seconds: list):
        start = time.monotonic()
        assert not done.more()
        seconds.append(time.monotonic() - start)

    @csp.pipeline
    def rally(seconds: list):
        out, back, done = csp.channels(int, 3)
        ping(out, back, done)
        pong(out, back)
        bystander(done, seconds)

    rally.on(target)(seconds := [])
    assert dozes.count("pong") > 0
    assert dozes.count("bystander") <= seconds[0] / LONGEST_DOZE + 2
