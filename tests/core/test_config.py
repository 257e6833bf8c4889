from pathlib import Path

import pytest

import htp


def test_the_nearest_file_is_read_as_people_save_it(tmp_path, monkeypatch):
    monkeypatch.delenv("HTP_CACHE_DIR")
    text = (
        '\ufeff[cache]\r\nsize = "2 MiB"\r\ndir = "here"\r\n[compile]\r\npasses = ["a"]\r\n[options.toy]\r\nn = 1\r\n'
    )
    Path("htp.toml").write_bytes(text.encode())
    Path("sub").mkdir()
    monkeypatch.chdir("sub")
    expected = htp.Config(passes=("a",), cache_dir=tmp_path / "here", cache_size=2 << 20, options={"toy": {"n": 1}})
    assert htp.Config.find() == expected


def test_the_environment_overrides_the_file(cache, monkeypatch):
    Path("other.toml").write_text('cache = { dir = "here", size = 5 }\ncompile.target = "stack"')
    monkeypatch.setenv("HTP_CONFIG", "other.toml")
    monkeypatch.setenv("HTP_CACHE_SIZE", "1.5GB")
    assert htp.Config.find() == htp.Config(target="stack", cache_dir=cache, cache_size=1_500_000_000)
    monkeypatch.setenv("HTP_TARGET", "stack:small")
    assert htp.Config.find().target == "stack:small"


@pytest.mark.parametrize(
    ("text", "code", "line", "said"),
    [
        ('[cache]\n# sise = 1\nsise = "1GB"', "config.unknown-key", 3, "did you mean `size`"),
        ("[compil]", "config.unknown-key", 1, "did you mean `compile`"),
        ('target = "cpu"', "config.unknown-key", 1, "belongs under [compile]"),
        ('[compile]\npasses = "fold"', "config.bad-value", 2, "a list of strings"),
        ('[cache]\nsize = "lots"', "config.bad-value", 2, "500MB"),
        ("[cache]\nsize = -1", "config.bad-value", 2, "500MB"),
        ("cache = 3", "config.bad-value", 1, "a table"),
        ("[options]\nlevel = 3", "config.bad-value", 2, "a table"),
        ("[cache]\nsize = ", "config.syntax", 2, "not valid TOML"),
    ],
)
def test_a_mistake_is_shown_on_its_line(text, code, line, said):
    Path("htp.toml").write_text(text)
    with pytest.raises(htp.Error) as raised:
        htp.Config.find()
    assert (raised.value.code, raised.value.where.line) == (code, line)
    assert said in str(raised.value)


def test_a_named_file_must_exist(monkeypatch):
    monkeypatch.setenv("HTP_CONFIG", "absent.toml")
    with pytest.raises(htp.Error, match="config.unreadable.*absent.toml"):
        htp.Config.find()
