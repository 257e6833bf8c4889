import json
import pickle

import pytest

import htp

CALL = htp.Location("main.py", 120, 8, 17, "    y = helper(x)")
USE = htp.Location("lib.py", 7, 11, 16, "    return a + b", caller=CALL)
ERROR = htp.Error("type.mismatch", "shapes differ", where=USE, hint="transpose `b`", notes=["`a` is 3x4"])


def test_an_error_shows_the_line_the_calls_the_notes_and_the_way_out():
    assert str(ERROR).splitlines() == [
        "error[type.mismatch]: shapes differ",
        "   --> lib.py:7:12",
        "    |",
        "  7 |     return a + b",
        "    |            ^^^^^",
        "note: inlined from this call",
        "   --> main.py:120:9",
        "    |",
        "120 |     y = helper(x)",
        "    |         ^^^^^^^^^",
        "    = note: `a` is 3x4",
        "    = help: transpose `b`",
    ]


@pytest.mark.parametrize(
    ("where", "underline"),
    [
        (htp.Location("f.py", 1, 5, 8, "\tx = bad"), "        ^^^"),
        (htp.Location("f.py", 1, 5, 8, "行列 = bad"), "       ^^^"),
        (htp.Location("f.py", 1, text="  whole line"), "  ^^^^^^^^^^"),
    ],
)
def test_the_underline_sits_under_the_span(where, underline):
    assert str(htp.Error("a.b", "", where=where)).splitlines()[-1] == f"  | {underline}"


def test_a_note_can_show_a_second_place():
    text = str(htp.Error("a.b", "race", notes=[("also written here", CALL)]))
    assert "note: also written here\n   --> main.py:120" in text


def test_a_group_is_flat_has_no_repeats_and_takes_the_first_code():
    second = htp.Error("name.unknown", "no `q`")
    group = htp.Error.group([htp.Error.group([ERROR, second]), ERROR])
    assert (group.code, group.where, group.errors) == (ERROR.code, USE, (ERROR, second))
    assert str(ERROR) in str(group) and str(second) in str(group)
    assert [member["code"] for member in group.to_json()["errors"]] == ["type.mismatch", "name.unknown"]


@pytest.mark.parametrize("error", [ERROR, htp.Error.group([ERROR, htp.Error("a.b", "other")])])
def test_errors_survive_pickling(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), copy.to_json()) == (str(error), error.to_json())


def test_a_location_survives_json():
    assert {htp.Location.from_json(json.loads(json.dumps(USE.to_json())))} == {USE}


def test_did_you_mean():
    assert htp.did_you_mean("sofmax", ["sum", "softmax"]) == "did you mean `softmax`?"
    assert htp.did_you_mean("t", ["T", "M"]) == "did you mean `T`?"
    assert htp.did_you_mean("zebra", ["sum", "softmax"]) == ""
