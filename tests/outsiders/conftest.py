"""Installs `htp_extras`, as pip would leave it, for this folder's tests."""

import pytest

from htp import plugins
from htp_tile.contracts import find_intrinsic


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    info = tmp_path / "htp_extras-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: htp-extras\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[htp]\nextras = htp_extras\n")
    monkeypatch.syspath_prepend(tmp_path)
    plugins.registry.cache_clear()
    yield
    plugins.registry.cache_clear()
    find_intrinsic.cache_clear()
