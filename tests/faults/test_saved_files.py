"""Files and names as people really save and choose them give the right values."""

from pathlib import Path

import numpy as np
import pytest

import htp
import htp_wsp as wsp
from htp.cli import load_program, main
from htp.config import Config

X = np.arange(6, dtype=np.float32).reshape(2, 3)
SOURCE = '''import htp_tile as tl

Länge, N = tl.dims("Länge N")


@tl.kernel
def größe(é: tl.Tensor[tl.f32, Länge, N], by: float = 2.0) -> tl.Tensor[tl.f32, Länge, N]:
    """Déjà vu."""
    y = tl.empty((Länge, N), tl.f32)
    for ü in tl.parallel(Länge):
        ñ = é[ü, :] * by; y[ü, :] = ñ + len("é")  # ça va
    return y
'''
SAVINGS = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "form feeds": lambda text: (
        text.replace("\n\n\n", "\n\f\n# \f\v\x1c\x85\u2028\n").replace("ça", "\f\u2028").encode()
    ),
    "latin-1": lambda text: f"# -*- coding: latin-1 -*-\n{text}".encode("latin-1"),
    "no last newline": lambda text: text.rstrip().encode(),
    "decomposed": lambda text: text.replace("ü", "u\u0308").replace("ñ", "n\u0303").replace("ö", "o\u0308").encode(),
}


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*words):
    with pytest.raises(SystemExit) as end:
        main(["run", *words])
    return end.value.code


def program_in(tmp_path, data):
    (tmp_path / "k.py").write_bytes(data)
    return load_program(str(tmp_path / "k.py"))


@pytest.mark.parametrize("saving", SAVINGS)
def test_source_files(tmp_path, saving):
    assert np.array_equal(htp.compile(program_in(tmp_path, SAVINGS[saving](SOURCE)), "numpy")(é=X), X * 2 + 1)


@pytest.mark.parametrize("saving, wrong", [*((each, "ßß") for each in SAVINGS), ("plain", "?"), ("crlf", "?")])
def test_carets_point_at_the_fault(tmp_path, saving, wrong):
    with pytest.raises(htp.Error) as raised:
        htp.check(program_in(tmp_path, SAVINGS[saving](SOURCE.replace('len("é")', wrong))), "numpy")
    where = raised.value.where
    assert where.text[where.column : where.end_column] == wrong
    assert where.line == 11 + (saving == "latin-1")


@pytest.mark.parametrize("saving", ["bom", "crlf", "cr", "tabs", "no last newline"])
def test_toml_files(saving):
    Path("s.toml").write_bytes(
        SAVINGS[saving]('format = 1 # é\n[[directive]]\n    kind = "tile"\nloop = "é"\nsize = 8\n')
    )
    assert wsp.Schedule.load("s.toml") == wsp.Schedule(wsp.tile("é", 8))
    Path("htp.toml").write_bytes(SAVINGS[saving]('[cache]\n    dir = "mes données"\n    size = "1 MB"\n'))
    assert Config.read("htp.toml") == Config(cache_dir=Path("mes données").absolute(), cache_size=10**6)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("array", [X, np.asfortranarray(X), np.asfortranarray(X.astype(">f4"))], ids=["C", "F", "big"])
def test_npy_files(tmp_path, version, array):
    Path("k.py").write_bytes(SOURCE.encode())
    for name, value in {"x.npy": array, "by.npy": np.array(3, array.dtype)}.items():
        with open(name, "wb") as file:
            np.lib.format.write_array(file, value, version)
    assert run(str(tmp_path / "k.py"), "x.npy", "by=by.npy", "--target", "numpy", "-o", "y.npy") == 0
    assert np.array_equal(np.load("y.npy"), X * 3 + 1)


@pytest.mark.parametrize(
    "save, why",
    [
        (lambda file: np.savez(file, X), "such as .npz"),
        (lambda file: np.save(file, X.astype(object)), "pickled"),
        (lambda file: np.save(file, X.astype(str)), "error[call."),
        (lambda file: np.save(file, np.zeros((2, 3), [("变", "f4")])), "error[call."),
        (lambda file: (np.save(file, X), file.truncate(140)), "cut short"),
        (lambda file: (np.save(file, X), file.truncate(40)), "cut short"),
        (lambda file: np.savetxt(file, X), "not a .npy"),
    ],
)
@pytest.mark.filterwarnings("ignore:Stored array in format")
def test_other_array_files_are_refused(tmp_path, capsys, save, why):
    Path("k.py").write_bytes(SOURCE.encode())
    with open("x.npy", "wb") as file:
        save(file)
    assert run(str(tmp_path / "k.py"), "x.npy", "--target", "numpy") == 1
    assert why in capsys.readouterr().err


def test_the_other_byte_order_in_a_call(tmp_path, target):
    swapped = X.astype(X.dtype.newbyteorder())
    assert np.array_equal(htp.compile(program_in(tmp_path, SOURCE.encode()), target)(swapped), X * 2 + 1)
    assert np.array_equal(swapped, X)


@pytest.mark.parametrize("encoding, line", [("cp1252", 3), ("utf-16", 1)])
def test_a_source_file_that_does_not_name_its_encoding(tmp_path, encoding, line):
    with pytest.raises(htp.Error, match="save it as UTF-8") as raised:
        program_in(tmp_path, SOURCE.encode(encoding))
    assert raised.value.where.line == line
