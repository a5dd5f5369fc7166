import os

import numpy as np

from running import exported, finish, rows_of, start

PLUGIN = """
import numpy as np
import psrvote
from psrvote.scores import ScoreSet

SUFFIXES, MAX_BYTES = (".fold",), 1 << 20
SAID = {
    "a.fold": {
        "beam": 7,
        "telescope": b"Parkes",
        "ra_deg": 0,
        "dec_deg": 0,
        "extras": {"count": 3, "flag": True, "mixed": 2, "none": None, "single": np.float32(0.5), 5: np.int8(1)},
    },
    "b.fold": {
        "beam": np.str_("x"),
        "telescope": 6.0,
        "extras": {"count": np.uint64(4), "flag": np.False_, "mixed": "two", "key": 2**60 + 1, "list": [1, 2]},
    },
    "c.fold": {"extras": {}},
    "d.fold": {"extras": ["no mapping"]},
}


def parse(data, origin):
    panel = np.frombuffer(data, np.float32).reshape(8, 32).copy()
    said = SAID[origin.rpartition("/")[2]]
    return psrvote.Candidate(panel, panel.copy(), panel.sum(axis=0, dtype=float), 0.5, origin=origin, **said)


def fill(candidate, row):
    row[:] = candidate.profile.max(), candidate.profile.min()


EXTREMES = ScoreSet("extremes", 1, ("highest", "lowest"), fill)
"""


def installed(folder):
    """An environment that has the plug-in."""
    (info := folder / "site" / "ours-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: ours\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[psrvote.formats]\nfold = ours\n[psrvote.score_sets]\nextremes = ours:EXTREMES\n"
    )
    (folder / "site" / "ours.py").write_text(PLUGIN)
    (folder / "in").mkdir()
    return os.environ | {"PYTHONPATH": str(folder / "site")}


def written(path, seed):
    panel = np.random.default_rng(seed).normal(size=(8, 32)).astype(np.float32)
    path.write_bytes(panel.tobytes())
    return panel


def test_whatever_a_plugin_says_of_a_candidate_is_kept_as_numbers_or_text(tmp_path):
    env = installed(tmp_path)
    for seed, name in enumerate("abcd"):
        written(tmp_path / "in" / f"{name}.fold", seed)
    output = finish(start("run", tmp_path / "in", "--out", tmp_path / "run", "--images", "none", env=env), 1)
    assert "d.fold (crashed" in output
    (tmp_path / "in" / "d.fold").unlink()
    finish(start("run", tmp_path / "in", "--out", tmp_path / "run", "--images", "none", env=env))
    rows = sorted(rows_of(exported(tmp_path / "run")), key=lambda row: row["path"])
    names = "beam", "ra_deg", "count", "flag", "mixed", "none", "single", "5", "key", "list"
    assert [[row[name] for name in names] for row in rows] == [
        ["7", "", "3", "1", "2", "", "0.5", "1", "", ""],
        ["x", "", "4", "0", "two", "", "", "", str(2**60 + 1), "[1, 2]"],
        [""] * 10,
    ]


def test_another_package_can_add_a_format_and_a_score_set(tmp_path):
    env = installed(tmp_path)
    panel = written(tmp_path / "in" / "a.fold", 0)

    finish(start("score", tmp_path / "in", "--scores", "extremes", "--out", tmp_path / "a.csv", env=env))
    assert float(rows_of(tmp_path / "a.csv")[0]["highest"]) == panel.sum(axis=0, dtype=float).max()
    finish(start("run", tmp_path / "in", "--out", tmp_path / "run", "--images", "none", env=env))
    assert rows_of(tmp_path / "run" / "votes.csv")[-1]["candidates"] == "1"
    (tmp_path / "site" / "ours.py").write_text("1 / 0")
    assert "cannot be loaded" in finish(start("run", tmp_path / "in", "--out", tmp_path / "run", env=env), 2)
