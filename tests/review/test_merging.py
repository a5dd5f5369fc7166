"""Labels that come from elsewhere, that people have edited, or whose candidates have changed."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from psrvote.inputs.tables import write_rows
from psrvote.labelled import load_examples
from psrvote.labelled.label_file import LabelFile
from psrvote.labelled.labels import Opinion
from psrvote.labelled.reviewed import labels_in
from psrvote.run import open_run
from psrvote.show.review.queue import Filters
from psrvote.show.review.session import Edit, ReviewSession
from reviewing import press, shown

HEADER = "path,label,verdict,time,format_version,id,author,tier,comment"
NOON = "2027-01-02T12:00:00Z"
QUICK = ("--images", "none")


@pytest.fixture(scope="module")
def abcd(field):
    """The path and the id of a.pfd, b.pfd, c.pfd and d.pfd."""
    table = open_run(field / "run").to_pandas().set_index("path")
    return [(path, table.id[path]) for path in (str(field / "candidates" / f"{name}.pfd") for name in "abcd")]


def row(candidate, verdict, time=NOON, author="ann", comment="", more=""):
    label = {"pulsar": 1, "known": 1, "noise": 0}.get(verdict, "")
    return f"{candidate[0]},{label},{verdict},{time},2,{candidate[1]},{author},,{comment}{more}"


def write(path, *lines):
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.fixture
def said(read_csv):
    """Some columns of a run's labels, after each file's name."""

    def read(run, *columns):
        return [(Path(row["path"]).name, *map(row.get, columns)) for row in read_csv(run / "labels.csv")]

    return read


@pytest.mark.parametrize(
    ("time", "verdict", "remark"),
    [
        ("2027-01-02 12:30:00", "pulsar", None),
        ("2027-01-02T13:00:00+05:30", "noise", None),
        ("1/13/2027 9:00 AM", "pulsar", None),
        ("31.12.2026 12:00", "noise", None),
        ("", "noise", None),
        (NOON, "pulsar", "corrects 'noise'"),
        ("2/1/27", "pulsar", "corrects 'noise'"),
        ("02.01.2027 12:00", "pulsar", "corrects 'noise'"),
        ("46389.5", "pulsar", "corrects 'noise'"),
        ("01/02/2027 11:00", "noise", "may be before or after"),
        ("########", "noise", "may be before or after"),
    ],
)
def test_of_one_persons_two_labels_the_later_counts_however_its_time_is_spelt(
    run, abcd, psrvote, said, tmp_path, time, verdict, remark
):
    write(run / "labels.csv", HEADER, row(abcd[0], "noise"))
    theirs = write(tmp_path / "theirs.csv", HEADER, row(abcd[0], "pulsar", time), row(abcd[1], "known", time))
    told = psrvote("review", run, "--merge", theirs)
    assert said(run, "verdict") == [("a.pfd", verdict), ("b.pfd", "known")]
    assert remark in told if remark else "Note" not in told
    if remark == "may be before or after":
        psrvote("review", run, "--merge", write(theirs, HEADER, row(abcd[0], "pulsar", "2027-02-01T11:00:00Z")))
        assert said(run, "verdict")[0] == ("a.pfd", "pulsar")


@pytest.mark.parametrize("time", ["2027-01-01T00:00:00Z", NOON, "2027-01-03T00:00:00Z"])
def test_a_merge_drops_nothing_that_was_typed_on_either_side(run, abcd, psrvote, said, tmp_path, time):
    a, b, c, _ = abcd
    write(run / "labels.csv", f"{HEADER},mine", row(a, "pulsar", comment="faint", more=",1"), row(b, "noise"))
    theirs = write(
        tmp_path / "theirs.csv",
        f"{HEADER},Follow up,mine",
        row(a, "pulsar", time, comment="scintillates", more=",=Parkes,12"),
        row(b, "noise", time, comment="mains", more=",,,no heading"),
        row(c, "", "", comment="ask Bob", more=",,"),
    )
    assert "Added 1 label from" in psrvote("review", run, "--merge", theirs)
    assert said(run, "verdict", "comment", "mine", "Follow up", "note") == [
        ("a.pfd", "pulsar", "faint | scintillates", "1 | 12", "'=Parkes", ""),
        ("b.pfd", "noise", "mains", "", "", "no heading"),
        ("c.pfd", "", "ask Bob", "", "", ""),
    ]
    merged = (run / "labels.csv").read_bytes()
    for again in theirs, shutil.copy(run / "labels.csv", tmp_path / "copy.csv"):
        psrvote("review", run, "--merge", again)
        assert (run / "labels.csv").read_bytes() == merged


def test_merging_again_takes_each_correction_and_undoes_none(run, abcd, psrvote, said, tmp_path):
    for verdict in "pulsar", "noise", "pulsar":
        psrvote("review", run, "--merge", theirs := write(tmp_path / "theirs.csv", HEADER, row(abcd[0], verdict)))
        assert said(run, "verdict") == [("a.pfd", verdict)]
    write(run / "labels.csv", HEADER, row(abcd[0], "known"))
    psrvote("review", run, "--merge", theirs)
    assert said(run, "verdict") == [("a.pfd", "known")]
    (run / "labels.csv").unlink()
    psrvote("review", run, "--merge", theirs)
    assert said(run, "verdict") == [("a.pfd", "pulsar")]


def test_what_a_spreadsheet_or_a_mac_has_respelt_is_no_news(run, abcd, psrvote, tmp_path):
    ours = write(run / "labels.csv", f"{HEADER},rank", row(abcd[0], "pulsar", NOON, "José", "très net", ",0.25"))
    before = ours.read_bytes()
    cells = (
        abcd[0][0],
        "1,0",
        "Pulsar",
        "02.01.2027 12:00",
        "2,0",
        abcd[0][1],
        "JOSE\u0301",
        "NA",
        "tre\u0300s net",
        "0,250",
    )
    theirs = write(tmp_path / "theirs.csv", f"{HEADER},Rank".replace(",", ";"), ";".join(cells))
    assert "Added 0 labels" in psrvote("review", run, "--merge", theirs) and ours.read_bytes() == before


def test_a_corrected_copy_of_unsigned_labels_corrects_them(run, abcd, psrvote, said, tmp_path):
    first = "path,label,verdict,time,format_version"
    write(run / "labels.csv", first, f"{abcd[0][0]},1,pulsar,{NOON},1")
    rows = f"{abcd[0][0]},0,noise,{NOON},1", f"{abcd[1][0]},0,noise,{NOON},1"
    psrvote("review", run, "--merge", write(tmp_path / "cy.csv", first, *rows))
    assert said(run, "verdict", "author") == [("a.pfd", "noise", ""), ("b.pfd", "noise", "cy")]


@pytest.mark.parametrize("full", [False, True])
def test_candyjars_classifications_merge(run, psrvote, said, read_csv, tmp_path, full):
    psrvote("export", run, "--out", folder := tmp_path / "jar", "--format", "candyjar", "--min-votes", 10)
    words = {"a": "T1_CAND", "b": "T2_CAND", "c": "RFI", "d": "NOISE", "known": "KNOWN_PSR"}
    word_of = {row["png"]: words.get(Path(row["path"]).stem, "UNCAT") for row in read_csv(folder / "paths.csv")}
    rows = read_csv(folder / "candidates.csv")
    rows = rows if full else [{"beamid": "0", "utc": row["utc_start"], "png": row["png_path"]} for row in rows]
    cells = [[*row.values(), word_of[row.get("png_path") or row["png"]]] for row in rows]
    write_rows(folder / "dee.csv", [*rows[0], "classification"], cells)
    assert "Added 5 labels" in psrvote("review", run, "--merge", folder / "dee.csv")
    verdicts = dict(zip(words, ("pulsar", "unsure", "interference", "noise", "known"), strict=True))
    assert sorted(said(run, "verdict", "author")) == [(f"{name}.pfd", word, "dee") for name, word in verdicts.items()]
    assert (run / "labels.csv").read_text().splitlines()[0] == HEADER
    ours, theirs = load_examples(run / "labels.csv"), load_examples(folder / "dee.csv")
    assert (ours.origins, list(ours.labels)) == (theirs.origins, list(theirs.labels))


def test_an_annotated_shortlist_merges_with_its_notes_and_none_of_its_results(run, psrvote, said, read_csv, tmp_path):
    typed = {"a.pfd": ["yes", "bright"], "b.pfd": ["RFI", ""], "c.pfd": ["", "ask Bob"]}
    rows = read_csv(run / "shortlist.csv")
    cells = [[*row.values(), *typed.get(Path(row["path"]).name, ["", ""])] for row in rows]
    write_rows(tmp_path / "mine.csv", [*rows[0], "label", "why"], cells)
    psrvote("review", run, "--merge", tmp_path / "mine.csv", "--as", "eve")
    assert (run / "labels.csv").read_text().splitlines()[0] == f"{HEADER},why"
    assert sorted(said(run, "verdict", "author", "why")) == [
        ("a.pfd", "pulsar", "eve", "bright"),
        ("b.pfd", "interference", "eve", ""),
        ("c.pfd", "", "eve", "ask Bob"),
    ]


def test_an_export_brings_back_only_the_verdicts_that_were_typed_into_it(run, abcd, psrvote, said, read_csv, tmp_path):
    write(run / "labels.csv", HEADER, row(abcd[0], "pulsar"))
    psrvote("export", run, "--out", tmp_path / "all.csv", "--scores")
    rows = [row | {"verdict": "noise"} if row["id"] == abcd[1][1] else row for row in read_csv(tmp_path / "all.csv")]
    write_rows(tmp_path / "all.csv", list(rows[0]), [list(row.values()) for row in rows])
    psrvote("review", run, "--merge", tmp_path / "all.csv")
    assert said(run, "verdict", "author") == [("a.pfd", "pulsar", "ann"), ("b.pfd", "noise", "all")]
    assert (run / "labels.csv").read_text().splitlines()[0] == HEADER


@pytest.mark.parametrize(
    "table", [None, "path,label\npulsars,1\nRFI.tar,0", "Filename,Classification\nx.pfd,1\nRFI.tar/y.pfd,0"]
)
def test_copies_in_folders_and_archives_are_merged_by_their_content(run, abcd, psrvote, said, tmp_path, table):
    (tmp_path / "sorted" / "pulsars").mkdir(parents=True)
    shutil.copy(abcd[0][0], tmp_path / "sorted" / "pulsars" / "x.pfd")
    with tarfile.open(tmp_path / "sorted" / "RFI.tar", "w") as archive:
        archive.add(abcd[1][0], "y.pfd")
    labelled = write(tmp_path / "sorted" / "mine.csv", table) if table else tmp_path / "sorted"
    psrvote("review", run, "--merge", labelled)
    assert sorted(said(run, "verdict", "id")) == [
        ("a.pfd", "pulsar", abcd[0][1]),
        ("b.pfd", "interference", abcd[1][1]),
    ]


@pytest.mark.parametrize("totals", ["Total,1,,,4,,,,", "Average,0.5", ",2,,,4,,,,", "2,2,2,2,2,2,2,0,0"])
def test_a_row_of_totals_is_no_label_and_stays(run, abcd, psrvote, tmp_path, totals):
    labels = write(run / "labels.csv", HEADER, row(abcd[0], "pulsar"), row(abcd[1], "noise"), totals)
    assert "Added 0 labels" in psrvote("review", run, "--merge", shutil.copy(labels, tmp_path))
    session = ReviewSession(open_run(run))
    session.save(Edit(id=abcd[2][1], author="ann", verdict="known"))
    assert totals in labels.read_text().splitlines() and not session.orphans()
    assert list(open_run(run).to_pandas().verdict.dropna()) == ["pulsar", "noise", "known"]
    examples = load_examples(labels)
    assert list(examples.labels) == [True, False, True] and "line 4: left out a row of totals" in examples.remarks[0]


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("file,class", "{},1", "{},-1"),
        ("path;verdict", "{};pulsar", "{};RFI"),
        ('"path","label"', '"1","{}",1', '"2","{}",0'),
        ("path,votes,probability,verdict", "{},10,1,yes", "{},10,1,no"),
        ("path,votes,probability,verdict,label", "{},10,1,noise,1", "{},10,1,,0"),
    ],
)
def test_labelling_leaves_a_table_of_another_make_meaning_what_it_did(run, abcd, header, first, second):
    write(run / "labels.csv", header, first.format(abcd[0][0]), second.format(abcd[1][0]))
    ReviewSession(open_run(run)).save(Edit(id=abcd[2][1], author="ann", verdict="noise"))
    assert list(open_run(run).to_pandas().verdict.dropna()) == ["pulsar", "interference", "noise"]
    assert list(load_examples(run / "labels.csv").labels) == [True, False, False]


def test_a_comment_with_no_verdict_outlasts_labelling_and_its_removal(review, run, read_csv):
    write(run / "labels.csv", HEADER, row(("/x", shown(review)), "", "", comment="ask Bob"))
    press(review, "1")
    assert [(row["verdict"], row["comment"]) for row in read_csv(run / "labels.csv")] == [("pulsar", "ask Bob")]
    press(review, "Home", "n", "Control+a", *"sure", "Enter", "Backspace")
    assert [(row["verdict"], row["comment"]) for row in read_csv(run / "labels.csv")] == [("", "sure")]


def test_a_label_with_an_outdated_id_is_shown_and_updated_in_its_row(run, abcd, psrvote, said):
    (path, id_), outdated = abcd[0], "o" * 16
    typed = write(run / "labels.csv", HEADER, row(("/moved/a.pfd", outdated), "pulsar", comment="hm")).read_text()
    (run / "store" / "label-ids.json").write_text(json.dumps({outdated: id_}))
    assert load_examples(run / "labels.csv").origins == [path]
    session = ReviewSession(open_run(run))
    assert session.queue(Filters(min_votes=1))["labels"][0][2][0].comment == "hm"
    session.save(edit := Edit(id=id_, author="Ann", verdict="noise"))
    assert said(run, "verdict", "id", "comment") == [("a.pfd", "noise", id_, "hm")]
    session.save(Edit(id=id_, author="Ann", verdict="pulsar", undoes=edit.key))
    assert (run / "labels.csv").read_text() == typed
    assert session.news("ann", 0)["labels"][0][:2] == (id_, "pulsar")


def test_a_path_keeps_to_the_candidate_that_lay_there_and_orphans_are_told_of(
    abcd, psrvote, start_review, tmp_path, capfd, caplog
):
    (survey := tmp_path / "survey").mkdir()
    a, b, c = (shutil.copy(path, survey) for path, _ in abcd[:3])
    psrvote("run", survey, "--out", run := tmp_path / "run", *QUICK)
    typed = write(run / "labels.csv", "path,label", f"{a},1", f"{b},0", f"{c},1").read_text()
    assert "no candidate" not in psrvote("run", "--out", run, *QUICK)
    Path(a).rename(survey / "moved.pfd")
    shutil.copy(abcd[3][0], a)
    Path(c).unlink()
    remark = f"labels that belong to no candidate of the run: 1 ({c})"
    assert remark in psrvote("run", survey, "--out", run, "--forget-missing", *QUICK)
    table = open_run(run).to_pandas().dropna(subset="verdict")
    assert dict(zip(table.id, table.verdict, strict=True)) == {abcd[0][1]: "pulsar", abcd[1][1]: "interference"}
    assert f"{remark}; left out 1" in psrvote("evaluate", run / "labels.csv")
    assert sorted(labels_in(open_run(run)).values()) == [False, True] and remark in caplog.text
    start_review(run)
    assert remark in capfd.readouterr().err
    assert (run / "labels.csv").read_text() == typed


def test_labels_come_with_the_runs_that_are_merged_and_later_changes_hold(abcd, psrvote, said, tmp_path):
    first, second, both = (tmp_path / name for name in ("first", "second", "both"))
    a, b, c, d = abcd
    psrvote("run", a[0], b[0], "--out", first, *QUICK)
    psrvote("run", c[0], d[0], "--out", second, *QUICK)
    rows = [row(a, "pulsar", comment="faint", more=",Parkes"), row(b, "noise"), row(("/gone.pfd", "g" * 16), "known")]
    write(first / "labels.csv", f"{HEADER},follow-up", *rows)
    write(second / "labels.csv", "path,label", "/old/c.pfd,1")
    (second / "store" / "label-ids.json").write_text(json.dumps({"/old/c.pfd": c[1]}))
    nightly = "run", first, second, "--out", both, *QUICK
    assert "no candidate of the run: 1 (/gone.pfd)" in psrvote(*nightly)
    assert said(both, "verdict", "id", "author", "comment", "follow-up") == [
        ("a.pfd", "pulsar", a[1], "ann", "faint", "Parkes"),
        ("b.pfd", "noise", b[1], "ann", "", ""),
        ("gone.pfd", "known", "g" * 16, "ann", "", ""),
        ("c.pfd", "pulsar", c[1], "second", "", ""),
    ]
    assert b"faint" not in (shortlist := (both / "shortlist.csv").read_bytes()) and b"noise" in shortlist

    (both / "labels.csv").write_text((both / "labels.csv").read_text().replace("1,pulsar,2027", "1,known,2027"))
    LabelFile(both).set(b[1], b[0], "ann", None)
    changed = (both / "labels.csv").read_bytes()
    psrvote(*nightly)
    assert (both / "labels.csv").read_bytes() == changed

    (first / "labels.csv").write_text((first / "labels.csv").read_text().replace("faint", "faint but real"))
    LabelFile(second).set(d[1], d[0], "bob", Opinion("noise", "bob", time=NOON))
    psrvote("run", first.rename(tmp_path / "renamed"), second, "--out", both, *QUICK)
    assert said(both, "verdict", "comment") == [
        ("a.pfd", "known", "faint but real"),
        ("gone.pfd", "known", ""),
        ("c.pfd", "pulsar", ""),
        ("d.pfd", "noise", ""),
    ]


def test_a_merge_of_runs_whose_labels_cannot_be_read_is_incomplete(run, psrvote, tmp_path):
    write(run / "labels.csv", "path,label", "/a.pfd,pulsr")
    assert "'pulsr' is not a label" in psrvote("run", run, "--out", tmp_path / "both", *QUICK, status=1)
