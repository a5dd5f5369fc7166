import os

import numpy as np

from running import finish, rows_of, start

PLUGIN = """
import numpy as np
import psrvote
from psrvote.scores import ScoreSet

SUFFIXES, MAX_BYTES = (".fold",), 1 << 20


def parse(data, origin):
    panel = np.frombuffer(data, np.float32).reshape(8, 32).copy()
    return psrvote.Candidate(panel, panel.copy(), panel.sum(axis=0, dtype=float), period_s=0.5, origin=origin)


def fill(candidate, row):
    row[:] = candidate.profile.max(), candidate.profile.min()


EXTREMES = ScoreSet("extremes", 1, ("highest", "lowest"), fill)
"""


def test_another_package_can_add_a_format_and_a_score_set(tmp_path):
    (info := tmp_path / "site" / "ours-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: ours\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[psrvote.formats]\nfold = ours\n[psrvote.score_sets]\nextremes = ours:EXTREMES\n"
    )
    (tmp_path / "site" / "ours.py").write_text(PLUGIN)
    (tmp_path / "in").mkdir()
    panel = np.random.default_rng(0).normal(size=(8, 32)).astype(np.float32)
    (tmp_path / "in" / "a.fold").write_bytes(panel.tobytes())
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}

    finish(start("score", tmp_path / "in", "--scores", "extremes", "--out", tmp_path / "a.csv", env=env))
    assert float(rows_of(tmp_path / "a.csv")[0]["highest"]) == panel.sum(axis=0, dtype=float).max()
    finish(start("run", tmp_path / "in", "--out", tmp_path / "run", "--images", "none", env=env))
    assert rows_of(tmp_path / "run" / "votes.csv")[-1]["candidates"] == "1"
    (tmp_path / "site" / "ours.py").write_text("1 / 0")
    assert "cannot be loaded" in finish(start("run", tmp_path / "in", "--out", tmp_path / "run", env=env), 2)
