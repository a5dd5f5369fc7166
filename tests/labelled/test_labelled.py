import shutil
import tarfile

import numpy as np
import pytest

from psrvote.errors import UsageError
from psrvote.inputs.tables import open_table
from psrvote.labelled import load_examples
from psrvote.nets.memory import Memory


@pytest.fixture
def files(survey, tmp_path):
    """Three pulsars in pulsars/ and three others in RFI_01/beam/, as (path from tmp_path, is a pulsar)."""
    rows = [row for _, row in open_table(survey / "labels.csv").rows()]
    placed = []
    for label, folder in ("1", "pulsars"), ("0", "RFI_01/beam"):
        (tmp_path / folder).mkdir(parents=True)
        for row in [row for row in rows if row["label"] == label][:3]:
            name = row["path"].rpartition("/")[2]
            shutil.copy(survey / row["path"], tmp_path / folder / name)
            placed.append((f"{folder}/{name}", label == "1"))
    return placed


def table(path, header, rows):
    path.write_text("\n".join([header, *rows]) + "\n")
    return path


def assert_same(examples, expected):
    for label in True, False:
        ours, theirs = (np.unique(each.inputs[each.labels == label], axis=0) for each in (examples, expected))
        assert len(ours) == 3
        np.testing.assert_array_equal(ours, theirs)


def test_folders_archives_and_tables_give_the_same_examples(files, tmp_path):
    expected = load_examples(tmp_path)
    assert expected.score_set == "physical"
    assert_same(load_examples([tmp_path / "pulsars", tmp_path / "RFI_01"]), expected)
    rows = [f"{path};{'Yes' if label else 'no'}" for path, label in files]
    assert_same(load_examples(table(tmp_path / "mine.txt", "", rows + rows[:1])), expected)
    assert_same(load_examples(table(tmp_path / "a.csv", "path,label", ["pulsars,1", "RFI_01,0"])), expected)
    with tarfile.open(tmp_path / "negatives.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "RFI_01" / "beam", "beam")
    shutil.rmtree(tmp_path / "RFI_01")
    assert_same(load_examples(tmp_path), expected)
    members = [row.replace("RFI_01", "negatives.tar.gz") for row in rows]
    assert_same(load_examples(table(tmp_path / "b.csv", "path;label", members)), expected)


def test_sgan_labels_find_their_files_by_base_name(files, tmp_path):
    rows = [f"{path.rpartition('/')[2]},{int(label)}" for path, label in files]
    labels = table(tmp_path / "sgan.csv", "Filename,Classification", rows)
    assert_same(load_examples(labels), load_examples(tmp_path))
    shutil.copy(tmp_path / files[0][0], tmp_path / "RFI_01")
    with pytest.raises(UsageError, match=r"line 2: .* could be any of"):
        load_examples(labels)


@pytest.mark.parametrize("ours", [True, False], ids=["our export", "PulsarX's names"])
def test_candyjar_classifications_lead_back_to_the_candidates(files, tmp_path, ours):
    stems = [path.rpartition("/")[2].partition(".")[0] for path, _ in files]
    plots = [f"plots/{n if ours else ''}{stem}.png" for n, stem in enumerate(stems)]
    if ours:
        rows = [f"{plot},{tmp_path / path}" for plot, (path, _) in zip(plots, files, strict=True)]
        table(tmp_path / "paths.csv", "png,path", rows)
    words = ["T1_CAND", "KNOWN_PSR", "NB_PSR", "RFI", "NOISE", "RFI", "UNCAT", "T2_CAND"]
    rows = [
        f"3,2021-03-04T05:06:07,{plot},{word}" for plot, word in zip([*plots, "x.png", "y.png"], words, strict=True)
    ]
    examples = load_examples(table(tmp_path / "me.csv", "beamid,utc,png,classification", rows))
    assert_same(examples, load_examples(tmp_path))
    assert "no verdict: 2" in examples.remarks[0]


def test_whatever_is_left_out_is_reported(files, tmp_path):
    (tmp_path / "cut.pfd").write_bytes(b"")
    notes = ["faint", "harmonic", "", "harmonic", "presumed", "faint"]
    rows = [f"{path},{int(label)},{note}" for (path, label), note in zip(files, notes, strict=True)]
    examples = load_examples(table(tmp_path / "labels.csv", "path,label,note", [*rows, "cut.pfd,1"]))
    assert sorted(examples.labels) == [False] * 3 + [True] * 3, "a note changes nothing"
    assert "pulsars that could not be scored: 1" in examples.remarks[0]


@pytest.mark.parametrize(
    ("cells", "cause"), [("1,pulsr", "'pulsr' is not a label"), ("1,noise", "contradicts"), ("0,unsure", "contradicts")]
)
def test_a_verdict_must_be_one_and_agree_with_its_label(files, tmp_path, cells, cause):
    with pytest.raises(UsageError, match=f"line 3: .*{cause}"):
        load_examples(
            table(tmp_path / "labels.csv", "path,label,verdict", [f"{files[1][0]},,known", f"{files[0][0]},{cells}"])
        )


@pytest.mark.parametrize("given", [["."], ["pulsars", "RFI_01"]])
def test_a_numbered_position_flips_no_label(files, tmp_path, given):
    expected = load_examples(tmp_path)
    (tmp_path / "RFI_01" / "beam").rename(tmp_path / "RFI_01" / "known")
    with pytest.raises(UsageError, match="is known a class"):
        load_examples(tmp_path)
    (tmp_path / "RFI_01" / "known").rename(tmp_path / "RFI_01" / "pos_01")
    (tmp_path / "pulsars" / "no_3").mkdir()
    shutil.move(tmp_path / files[0][0], tmp_path / "pulsars" / "no_3")
    assert_same(load_examples([tmp_path / each for each in given]), expected)
    (tmp_path / "pulsars" / "no_3").rename(tmp_path / "pulsars" / "noise_3")
    with pytest.raises(UsageError, match="is noise_3 a class, though it lies in pulsars"):
        load_examples([tmp_path / each for each in given])


def test_a_copy_is_one_example_and_cannot_have_the_other_label(files, tmp_path):
    name = files[0][0].rpartition("/")[2]
    shutil.copy(tmp_path / files[0][0], tmp_path / "pulsars" / f"again-{name}")
    assert len(load_examples(tmp_path).labels) == 6
    shutil.copy(tmp_path / files[0][0], tmp_path / "RFI_01")
    with pytest.raises(UsageError, match="conflicting labels"):
        load_examples(tmp_path)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("gone.pfd,1,1", "line 3: gone.pfd matches no candidate file"),
        ("./{},0,1", r"conflicting labels: .*line 2.*line 3"),
        ("pulsars,0,1", "conflicting labels"),
        (",1,1", "line 3: a label without a path"),
        ("{},1,3", "line 3: labels of format version 3"),
    ],
)
def test_a_faulty_label_is_refused(files, tmp_path, row, cause):
    rows = [f"{files[0][0]},1,1", row.format(files[0][0])]
    with pytest.raises(UsageError, match=cause):
        load_examples(table(tmp_path / "labels.csv", "path,label,format_version", rows))


def test_a_file_outside_the_class_folders_is_not_guessed_at(files, tmp_path):
    shutil.copy(tmp_path / files[0][0], tmp_path)
    with pytest.raises(UsageError, match="no label for"):
        load_examples(tmp_path)


def test_medlat_file_names_are_labels(survey, tmp_path):
    first, second = sorted(survey.rglob("*.phcx"))[:2]
    shutil.copy(first, tmp_path / "cand_000001.phcx")
    shutil.copy(second, tmp_path / "pulsar_0001.phcx")
    assert load_examples(tmp_path).labels.tolist() == [False, True]


def test_detections_of_one_real_pulsar_share_a_source(data):
    examples = load_examples(data / "candidates" / "labels.csv")
    names = [source for source, label in zip(examples.sources, examples.labels, strict=True) if label]
    assert (len(names), len(examples.labels)) == (42, 108)
    assert 20 < len(set(names)) < len(names)


def test_panels_are_mapped_from_disk(files, tmp_path):
    examples = load_examples(tmp_path, "panels")
    assert isinstance(examples.inputs, np.memmap)
    assert examples.inputs.shape == (6, 2, 48, 48)
    assert examples.inputs.reshape(6, -1).std(axis=1).min() > 0


@pytest.mark.parametrize("given", [".", "pulsars"])
def test_a_folder_named_for_no_verdict_is_left_out(files, tmp_path, given):
    (tmp_path / "pulsars" / "unsure").mkdir()
    shutil.move(tmp_path / files[0][0], tmp_path / "pulsars" / "unsure")
    examples = load_examples(tmp_path / given)
    assert examples.labels.sum() == 2 and "no verdict: 1" in examples.remarks[0]


def test_a_pulsar_is_recognised_whether_or_not_its_source_was_named(files, tmp_path):
    unnamed = load_examples(table(tmp_path / "a.csv", "path,label", [f"{files[0][0]},1"]))
    named = load_examples(table(tmp_path / "b.csv", "path,label,source", [f"{files[0][0]},1,Vela"]))
    memory = Memory.record(unnamed.inputs, unnamed.sources, np.ones((1, 1), bool))
    assert memory.seen(named.inputs + 1, named.sources, 1).all()
