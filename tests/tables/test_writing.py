import pyarrow as pa
import pytest

from psrvote.inputs.tables.writer import csv_lines


@pytest.mark.parametrize(
    ("text", "written"),
    [
        *((f"{mark}1", f"'{mark}1") for mark in ("=", "+", "-", "@", "'=")),
        *((f"a{mark}b", f'"a{mark}b"') for mark in ",;\r\n\t"),
        ("#1", '"#1"'),
        ('a"b', '"a""b"'),
        *((text, text) for text in ("a-b#1=2", "'a", "")),
    ],
)
def test_one_cell_that_needs_quoting_or_guarding_is_found_among_plain_ones(text, written):
    cells = pa.array(["=outside", "plain", None, text, ""])[1:]
    lines = csv_lines([pa.nulls(4, pa.string()), cells, pa.array([1.5, float("nan"), None, 2])]).to_pybytes().decode()
    assert lines == f",plain,1.5\n,,\n,{written},\n,,2\n"
