"""Kills, full disks and spoilt caches."""

import ctypes
import errno
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from fault_kit import IS_LONG, assert_right, compiled, contents, debris, finish, row_sums, start, with_each_change

import htp
import htp_wsp as wsp
from htp.cache import Cache
from htp.manifest import sha256
from htp.storage import write_package
from htp_tile.running.npy import write_arrays
from htp_tools.embedding.building import write_folder
from htp_wsp.records import Record


class Attach(htp.Pass):
    """Gives each package a file that no other has."""

    name = "attach"

    def __init__(self, number):
        self.number = number

    def apply(self, unit, context):
        unit.files[f"codegen/{self.number}.txt"] = b"old" if self.number == 1 else b"new"


def kill():
    signal.raise_signal(signal.SIGKILL)


def interrupt():
    raise KeyboardInterrupt


def no_space():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


FAULTS = (kill, no_space, interrupt) if IS_LONG else (kill, no_space)


def refused_with(code, function):
    def run():
        try:
            function()
        except htp.Error as error:
            assert error.code == code and "No space" in error.message, error

    return run


def a_compile_into_a_folder_is_cut_short():
    pipelines = {number: htp.Pipeline("own", [Attach(number)]) for number in (1, 2, 3)}
    wanted = {n: contents(compiled(n, out=f"clean{n}", pipeline=each).path) for n, each in pipelines.items()}

    def write(number):
        write_package(Path("out"), {path: data for path, data in wanted[number].items() if data})

    def check(status):
        assert status != 1
        with suppress(htp.Error):
            manifest = htp.load("out").read("manifest.json")
            assert any(manifest == x["manifest.json"] and contents("out").items() >= x.items() for x in wanted.values())
        for number in (3, 1):  # first a program other than the one that was cut short
            write(number)
            assert contents("out") == wanted[number] and not debris()

    write(1)
    for fault in FAULTS:
        with_each_change(fault, refused_with("output.unwritable", lambda: write(2)), check, removals=fault is kill)

    def check_new(status):
        assert not os.path.exists("out") or contents("out") == wanted[2]
        check(status)
        shutil.rmtree("out")

    shutil.rmtree("out")
    with_each_change(kill, lambda: write(2), check_new)


def a_library_is_cut_short():
    def library(name):
        files = {f"lib/{name}.so": name.encode(), "include/common.h": name.encode()}
        hashes = ", ".join(f'"{path}": "{sha256(data)}"' for path, data in files.items())
        return {**files, "library.json": f'{{"format": 1, "function": "htp_f", "files": {{{hashes}}}}}'.encode()}

    def check(status):
        assert status != 1
        for name in "ca":
            write_folder(Path("out"), library(name))
            assert {path: data for path, data in contents("out").items() if data} == library(name) and not debris()

    check(0)
    with_each_change(kill, lambda: write_folder(Path("out"), library("b")), check)


def a_compile_into_the_cache_is_cut_short():
    def check(status):
        assert status != 1
        htp.load(compiled(1).path)
        assert not debris()
        shutil.rmtree("cache")

    tempfile.tempdir = os.getcwd()
    compiled(1), check(0)
    for fault in FAULTS:
        with_each_change(fault, lambda: compiled(1), check)


def clearing_the_cache_removes_what_a_kill_left():
    def work():
        sys.addaudithook(lambda event, _: event == "os.rename" and kill())
        compiled(1)

    assert finish(start(work)) == -signal.SIGKILL and debris()
    Cache(htp.Config.find()).clear()
    assert not any(contents("cache").values()) and not debris()


def native_compiles_are_killed_at_random():
    wanted = contents(compiled(0, "cpu", out="clean").path)
    began, rng = time.monotonic(), random.Random(0)
    compiled(1, "cpu", out="out")
    seconds = time.monotonic() - began

    def work(plus, out):
        compiled(plus, "cpu", out=out)

    for plus in range(2, 92 if IS_LONG else 5):
        out = "out" if plus % 2 else None
        child = start(work, plus, out)
        time.sleep(rng.uniform(0, 1.5 * seconds))
        os.kill(child, number := (signal.SIGKILL, signal.SIGINT, signal.SIGTERM)[plus % 3])
        assert finish(child) in (0, -number, 128 + number)
        package = compiled(0 if out else plus, "cpu", out=out)
        assert not debris() and (not out or contents(package.path) == wanted)


def simulations_are_killed_while_they_build(target):
    """Each round starts with no builds. A signal goes to the child alone, or to it and its compilers."""
    os.mkdir("scratch")
    tempfile.tempdir = os.environ["TMPDIR"] = os.path.abspath("scratch")
    package, rng = htp.compile(row_sums.specialize(M=3, N=50), target, out="package"), random.Random(0)

    def simulate():
        os.setpgid(0, 0)
        assert_right(package.function(True), 0)

    def builds():
        return {path: bool(data) for path, data in contents("cache/builds").items()}

    began = time.monotonic()
    assert finish(start(simulate)) == 0
    seconds, wanted = time.monotonic() - began, builds()
    for turn in range(4):
        shutil.rmtree("cache/builds")
        for number in (signal.SIGKILL, signal.SIGINT, signal.SIGTERM):
            os.setpgid(child := start(simulate), child)
            time.sleep(rng.uniform(0, 0.6 * seconds))
            (os.kill if turn % 2 else os.killpg)(child, number)
            os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)  # until it is reaped, its number is no other group's
            os.killpg(child, signal.SIGKILL)
            assert finish(child) in (0, -number, 128 + number)
        assert finish(start(simulate)) == 0
        assert builds() == wanted and not debris()


def a_pto_simulation_is_killed_while_it_builds():
    simulations_are_killed_while_they_build("pto")


def an_aie_simulation_is_killed_while_it_builds():
    simulations_are_killed_while_they_build("aie")


def outputs_meet_a_full_disk_or_a_kill():
    record = Record("0" * 16 + "-" + "0" * 8, "f", "cpu", {}, {}, [], {}, wsp.Schedule().to_data(), 2, 1)

    def save_record():
        with suppress(OSError):  # the tuner then says that it saved none
            record.save()

    def save_arrays():
        write_arrays({"a.npy": np.arange(9), "b.npy": np.arange(9)})

    for save in (
        save_record,
        refused_with("output.unwritable", save_arrays),
        refused_with("wsp.cannot-save", lambda: wsp.Schedule().save("schedule.toml")),
    ):
        save()
        wanted = contents(".")

        def check(status, save=save, wanted=wanted):
            assert status != 1 and contents(".").items() >= wanted.items()
            save()
            assert contents(".") == wanted

        def with_no_room(save=save):
            resource.setrlimit(resource.RLIMIT_FSIZE, (4, 4))
            with suppress(AssertionError):  # the message is about a file's size
                save()

        check(finish(start(with_no_room)))
        for fault in FAULTS:
            with_each_change(fault, save, check, removals=False)


def a_native_compile_finds_no_room():
    def work(limit):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        try:
            compiled(1, "cpu")
        except htp.Error as error:
            assert error.code == "cache.unwritable", error
        else:
            raise AssertionError("it had room")

    tempfile.tempdir = os.getcwd()
    compiled(0, "cpu")
    for limit in (0, 1000, 20_000):
        assert finish(start(work, limit)) == 0
    tempfile.tempdir = "missing"
    assert compiled(1, "cpu").path.is_relative_to(Path("cache").absolute()) and not debris()


def the_cache_is_read_only():
    entry = compiled(1).path.relative_to(Path.cwd())
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HTP_CACHE_DIR"] = cache = shutil.copytree("cache", f"{folder}/cache")
        os.chdir(folder)

        def work():
            tempfile.tempdir = folder
            if os.getuid() == 0:  # without its capabilities, root too must mind a file's mode
                assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0
            assert (compiled(1, registry=registry).path == Path(folder, entry)) == bool(mode)
            assert not compiled(2, registry=registry).path.is_relative_to(cache)

        registry, before = htp.registry(), contents(cache)
        for mode in (0o555, 0):
            paths = [Path(cache), *Path(cache).rglob("*")]
            for path in reversed(paths):
                path.chmod(mode)
            status = finish(start(work))
            for path in paths:
                path.chmod(0o755)
            assert status == 0 and contents(cache) == before


def there_is_no_home():
    import pwd

    def unknown(user):
        raise KeyError(user)

    pwd.getpwuid = unknown
    for name in ("HOME", "XDG_CACHE_HOME", "HTP_CACHE_DIR"):
        os.environ.pop(name, None)
    assert_right(row_sums.on("numpy"), 0)
    assert not contents(".")
    os.environ["HTP_CACHE_DIR"] = "~/cache"
    try:
        compiled(1)
    except htp.Error as error:
        assert error.code == "config.bad-value"
    assert not contents(".")


def each_file_of_the_cache_is_damaged():
    def put_folder(path):
        path.unlink(), path.mkdir()

    def put_loop(path):
        path.unlink(), path.symlink_to(path.name)

    damages = [Path.unlink, put_folder, put_loop]
    for change in (lambda x: b"", lambda x: x[: len(x) // 2], lambda x: bytes(len(x)), lambda x: b"[" * 10**5):
        damages.append(lambda path, change=change: path.write_bytes(change(path.read_bytes())))
    wanted = contents(entry := compiled(1).path)
    shutil.copytree("cache", "sound")
    for at, path in enumerate(sorted(each for each in Path("cache").rglob("*") if each.is_file())):
        for damage in damages if IS_LONG else damages[at % 4 :: 4]:
            damage(path)
            assert contents(compiled(1, fresh=entry not in path.absolute().parents).path) == wanted
            shutil.rmtree("cache")
            shutil.copytree("sound", "cache")
