import gzip
import re
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from psrvote.errors import UsageError
from psrvote.inputs.tables import open_table, write_csv, write_rows
from psrvote.inputs.tables.cells import is_summary
from psrvote.inputs.tables.scores import ScoreTable
from psrvote.labelled import load_examples
from psrvote.scores import get_score_set

SCORES = np.random.default_rng(0).normal(0, 30, (30, 3)).round(4)
LABELS = np.arange(30) % 3 == 0
ROWS = [f"{a},{b},{c},{int(label)}" for (a, b, c), label in zip(SCORES, LABELS, strict=True)]
BARE = "\n".join(ROWS) + "\n"
HEADED = "a,b,c,class\n" + BARE
ARFF = "% made by hand\n@relation x\n" + "".join(f"@ATTRIBUTE '{n} 1' numeric\n" for n in "abc")
ARFF += "@attribute class {0,1}\n\n@data\n"


def worded(yes, no):
    return re.sub(r"(?m),0$", f",{no}", re.sub(r"(?m),1$", f",{yes}", HEADED))


def saved(tmp_path, text, name="table.csv"):
    (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return tmp_path / name


SPELLINGS = {
    "header": HEADED,
    "no header": BARE,
    "no last line ending": BARE.strip(),
    "bare CR": BARE.replace("\n", "\r"),
    "CRLF and a BOM": "\ufeff" + BARE.replace("\n", "\r\n"),
    "semicolons": HEADED.replace(",", ";"),
    "tabs": HEADED.replace(",", "\t"),
    "aligned with spaces": HEADED.replace(",", "   "),
    "spaces after commas": HEADED.replace(",", ", "),
    "decimal commas": BARE.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": HEADED.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', HEADED),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', HEADED),
    "titles": "Survey 7, first pass\nExported,2021\n\n" + HEADED,
    "a title and no header": "HTRU sample\n" + BARE,
    "a padded title": "Candidates,,,\n,,,\n" + HEADED + ",,,\n",
    "blank rows": HEADED.replace("\n", "\n \n"),
    "comments": "# by numpy\n# a,b,c,class\n" + BARE + "# the end\n",
    "a code fence": f"```csv\n{HEADED}```\n",
    "trailing commas": BARE.replace("\n", ",\n"),
    "an unnamed class": "a,b,c,verdict\n" + BARE,
    "pandas' index and header": ",0,1,2,3\n" + "".join(f"{n},{row}\n" for n, row in enumerate(ROWS)),
    "R's row names": "a,b,c,class\n" + "".join(f'"r{n}",{row}\n' for n, row in enumerate(ROWS)),
    "the class first": "".join(f"{row[-1]},{row[:-2]}\n" for row in ROWS),
    "two files joined": "\n".join(["a,b,c,class", *ROWS[:9], "a,b,c,class", *ROWS[9:]]),
    "columns named like labels": "n,y,noise,pulsar\n" + BARE,
    "yes and no": worded("YES", "no"),
    "pulsar and RFI": worded("Pulsar", "RFI"),
    "non-pulsar": worded("pulsar", "Non-Pulsar"),
    "reals": worded("1.0", "0.0"),
    "plus and minus one": worded("+1", "-1"),
    "a note over two lines": "a,b,c,class,note\n" + BARE.replace("\n", ',"one\ntwo, three"\n'),
    "a note with a line like a comment": "a,b,c,class,note\n" + BARE.replace("\n", ',"one\n# two"\n'),
    "a total": "name," + HEADED.replace("\n", "\nx,").removesuffix("x,") + "Total,1,2,3,10\n",
    "ARFF": ARFF + BARE,
    "ARFF with comments": ARFF + BARE.replace("\n", "%it's a,b.pfd\n") + "% end\n1,2,3,?,%/c.pfd\n",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_clean_table(tmp_path, spelling):
    examples = load_examples(saved(tmp_path, SPELLINGS[spelling]))
    np.testing.assert_array_equal(examples.inputs, SCORES.astype(np.float32))
    np.testing.assert_array_equal(examples.labels, LABELS)


def test_gzip_and_parquet_give_the_clean_table(tmp_path):
    pq.write_table(pa.table([*SCORES.T.copy(), LABELS], ["a", "b", "c", "label"]), tmp_path / "t.parquet")
    for path in tmp_path / "t.parquet", saved(tmp_path, gzip.compress(HEADED.encode()), "t.csv.gz"):
        examples = load_examples(path)
        np.testing.assert_array_equal(examples.inputs, SCORES.astype(np.float32))
        np.testing.assert_array_equal(examples.labels, LABELS)


def test_the_real_htru2_files_agree(data):
    text, arff = (load_examples(data / "tables" / f"HTRU_2.{ending}") for ending in ("csv", "arff"))
    assert (text.inputs.shape, text.labels.sum()) == ((17_898, 8), 1_639)
    np.testing.assert_array_equal(text.inputs, arff.inputs)
    np.testing.assert_array_equal(text.labels, arff.labels)


@pytest.mark.parametrize("place", [0, 17])
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1.5,,3,0", "column_2 is missing"),
        ("1.5,?,3,0", "column_2 is missing"),
        ("nan,nan,nan,0", "not a number"),
        ("#N/A,2,3,0", "not a number"),
        ("1.5,-inf,3,0", "must be below"),
        ("1.5,1e300,3,0", "must be below"),
        ('1.5,"1,234",3,0', "decimal mark"),
        ("1.5,2,3,2", "'2' is not a label"),
        ("1.5,2,3,pulsr", "'pulsr' is not a label"),
        ("1.5,2,3,-1", "-1 could mean"),
        ("1.5,2,0", "3 cells"),
        ("1.5,2,3,4,0", "5 cells"),
        ('1.5,"2,3,0', "quotation mark"),
    ],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, place, row, cause):
    text = "\r".join(["", *ROWS[:place], row, *ROWS[place:]])
    with pytest.raises(UsageError, match=f"line {place + 2}: .*{cause}"):
        load_examples(saved(tmp_path, text))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("a,b,class\n", "neither columns of scores"),
        (HEADED.encode("utf-16"), "not UTF-8"),
        (HEADED.replace(".", ","), "line 2: 7 cells"),
        ("1," * 60_000, "characters long"),
        ("a,a,c,class\n" + BARE, "2 columns are called 'a'"),
        (re.sub(r"(?m),[01]$", "", BARE), "no column of labels"),
        (ARFF + re.sub(r"(?m)[01]$", "?", BARE), "no candidate has a label"),
    ],
    ids=range(8),
)
def test_an_unusable_table_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(UsageError, match=cause):
        load_examples(saved(tmp_path, content))


def test_a_point_among_decimal_commas_is_not_misread(tmp_path):
    with pytest.raises(UsageError, match=r"line 31: .*'1\.234'"):
        load_examples(saved(tmp_path, SPELLINGS["decimal commas"] + "1.234;2;3;0\n"))


def test_columns_that_only_describe_a_row_are_not_scores(tmp_path):
    rows = "".join(f"{100 - n},beam/{n}.pfd,{row},{row[-1]}\n" for n, row in enumerate(ROWS))
    examples = load_examples(saved(tmp_path, "cand_id,path,a,b,c,label,true_snr\n" + rows))
    assert examples.columns == ("a", "b", "c")
    assert "cand_id, path, true_snr" in examples.remarks[0]


def test_conflicting_labels_are_never_silent(tmp_path):
    examples = load_examples(saved(tmp_path, BARE + ROWS[0][:-1] + "0\n"))
    assert re.search(r"conflicting labels.*line 1\).*line 31\)", examples.remarks[0])
    with pytest.raises(UsageError, match=r"conflicting labels for b/1.pfd: .*line 2 and 3"):
        load_examples(saved(tmp_path, "path,a,label\nb/1.pfd,1.5,1\nb/1.pfd,2.5,0\n"))


def test_a_mostly_empty_first_row_is_a_fault_and_not_a_title(tmp_path):
    wide = "".join(f"{row[:-2]},{row}\n" for row in ROWS)
    with pytest.raises(UsageError, match="line 1: column_1 is missing"):
        load_examples(saved(tmp_path, ",,1.5,,,,0\n" + wide))


@pytest.mark.parametrize(("header", "name"), [("path,a,b,c,class\n", "#7"), ("", "#7.pfd")])
def test_a_path_may_begin_with_a_hash(tmp_path, header, name):
    rows = "".join(f"{name if n in (0, 9) else f'{n}.pfd'},{row}\n# a comment\n" for n, row in enumerate(ROWS))
    np.testing.assert_array_equal(load_examples(saved(tmp_path, header + rows)).labels, LABELS)


@pytest.mark.parametrize("heading", ["Total", "Grand total:", "AVERAGE", "Summe", ""])
def test_rows_of_sums_and_means_are_no_candidates(tmp_path, heading):
    values = np.random.default_rng(1).normal(5, 3, (300, 5))
    rows = [
        *((f"{n}.pfd", *row) for n, row in enumerate(values)),
        *((heading, *summary.round(2)) for summary in (values.sum(0), values.mean(0))),
    ]
    write_rows(tmp_path / "a.csv", ["path", *"abcde"], rows)
    batches = ScoreTable(open_table(tmp_path / "a.csv"), range(1, 6)).batches()
    assert [batch.lines[row] for batch, _, _, summaries in batches for row in summaries] == [302, 303]


def test_a_row_is_known_for_a_summary_by_its_heading_alone():
    assert all(map(is_summary, ["Maximum S/N", "Total (all)", "Mean of beam 3"]))
    assert not any(map(is_summary, ["Max Planck", "mean.pfd", "total/1"]))


def test_extra_columns_are_named_and_can_be_trained_on(tmp_path):
    columns = get_score_set("thornton22").columns
    values = np.random.default_rng(1).normal(size=(30, len(columns) + 1)).astype(np.float32)
    write_rows(
        path := tmp_path / "a.csv",
        [*columns, "pics", "label"],
        [[*row, int(label)] for row, label in zip(values.tolist(), LABELS, strict=True)],
    )
    assert "--extra-column names them: pics" in load_examples(path).remarks[1]
    examples = load_examples(path, extra_columns=["PICS"])
    assert (examples.score_set, examples.columns) == (None, (*columns, "pics"))
    np.testing.assert_array_equal(examples.inputs, values)


def test_the_writer_keeps_text_from_being_a_formula(tmp_path):
    batch = pa.table({"path": [b"=cmd|x", b"a,b", b"\xff"], "snr": [-1.5, float("nan"), None]})
    write_csv(tmp_path / "out.csv", ["path", "snr"], [batch])
    assert (tmp_path / "out.csv").read_bytes() == b'path,snr\n\'=cmd|x,-1.5\n"a,b",\n\xff,\n'


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def batches():
        yield pa.table({"a": [1]})
        raise OSError("full")

    path = saved(tmp_path, "old")
    with pytest.raises(OSError, match="full"):
        write_csv(path, ["a"], batches())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@given(st.lists(st.text("ab =+-@'\",;#\té\n", min_size=1).map(str.strip), min_size=1, max_size=20))
def test_written_text_is_read_back_unchanged(tmp_path_factory, names):
    path = tmp_path_factory.mktemp("written") / "labels.csv"
    rows = [[f"{name}.pfd", "1"] for name in names]
    write_rows(path, ["path", "label"], rows)
    assert [cells for _, cells in open_table(path).records()] == rows


def test_a_small_file_of_long_lines_is_read_in_small_batches(tmp_path):
    data = gzip.compress(b"path,note\n" + b"a.pfd,x\n" * 500) + gzip.compress(b"a.pfd," + b"x" * 90_000 + b"\n") * 3000
    table = open_table(saved(tmp_path, data, "t.csv.gz"))
    tracemalloc.start()
    rows = sum(len(batch.lines) for batch in table.batches())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 3500 and peak < 100 << 20
