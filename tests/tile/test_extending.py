"""An outsider's function and intrinsic, as docs/extending-tile.md writes them, installed through an entry point."""

import os
import re
import subprocess
import sys
from pathlib import Path

USE = """
import sys
import htp_tile as tl
import numpy as np
from htp_bits import lowest

N = tl.dims("N")

@tl.kernel
def lowest_bits(x: tl.Tensor[tl.i32, N]):
    for n in tl.parallel(N):
        x[n] = lowest(x[n]) + 1

x = np.array([12, 0, 7, -8], np.int32)
lowest_bits.on(sys.argv[1])(x)
print(x.tolist())
"""


def test_an_outsiders_intrinsic(tmp_path, target):
    page = (Path(__file__).parents[2] / "docs" / "extending-tile.md").read_text()
    (tmp_path / "htp_bits.py").write_text(re.search(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[1])
    (tmp_path / "use.py").write_text(USE)
    metadata = tmp_path / "htp_bits-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: htp-bits\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[htp]\nbits = htp_bits\n")
    command, environment = [sys.executable, "use.py", target], {**os.environ, "PYTHONPATH": str(tmp_path)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)
    assert done.stdout == "[5, 1, 2, 9]\n", done.stderr
