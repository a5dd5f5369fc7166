import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from running import counting_model, psrvote, rows_of

# The HTRU survey's candidates with at least 10, 9, ... 0 votes.
HTRU = [40_864, 60_959, 82_174, 105_113, 131_022, 162_651, 203_728, 261_623, 352_612, 569_911, 19_084_702]
THINNING = 50
PERCENT = [0.21, 0.32, 0.43, 0.55, 0.69, 0.85, 1.07, 1.37, 1.85, 2.99, 100]


def test_the_surveys_votes_spread_over_546_blocks_give_the_surveys_table(tmp_path):
    expected = [count // THINNING for count in HTRU]
    votes = np.repeat(np.arange(10, -1, -1, dtype=np.int8), np.diff(expected, prepend=0))
    np.random.default_rng(0).shuffle(votes)
    pq.write_table(pa.table({"merit": votes}), tmp_path / "survey.parquet")
    run = tmp_path / "run"
    model = counting_model(tmp_path / "model")
    options = ("--model", model, "--block-size", 35_000 // THINNING, "--workers", 2)
    psrvote("run", tmp_path / "survey.parquet", "--out", run, *options)
    table = rows_of(run / "votes.csv")
    assert [int(row["candidates"]) for row in table] == expected
    assert [round(float(row["percent"]), 2) for row in table] == PERCENT
    assert "546 of 546 blocks done" in psrvote("status", run).stdout
    assert len(rows_of(run / "shortlist.csv")) == expected[0]
