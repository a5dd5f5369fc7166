import json

import numpy as np
import pytest

import psrvote
import running
from psrvote.inputs.tables import open_table, write_rows
from psrvote.nets.loading import load_model
from psrvote.scores import PHYSICAL, score_sets

# Enough for nets to learn a small table by heart.
BY_HEART = "{hidden: [48], min_steps: 250, learning_rate: 0.03, sparsity: 0, weight_decay: 0}"


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "by_heart.yaml").write_text(BY_HEART)

    return lambda *words, status=0: running.psrvote(*words, status=status).output


@pytest.fixture
def evaluate(cli, tmp_path):
    def run(*words):
        cli("evaluate", *words, "--json", "figures.json")
        return json.loads((tmp_path / "figures.json").read_text())

    return run


def meaningless(path, detections=1, named=True, rows=slice(None)):
    """120 sources whose labels have nothing to do with their scores."""
    random = np.random.default_rng(0)
    sources = np.repeat(np.arange(120), detections)
    scores = random.standard_normal((120, 12))[sources] + 0.01 * random.standard_normal((len(sources), 12))
    table = [[*row, f"J{n}" if named else "", n % 2] for row, n in zip(scores.tolist(), sources.tolist(), strict=True)]
    write_rows(path, [*"abcdefghijkl", "source", "label"], table[rows])
    return path


def test_nets_do_not_judge_what_they_trained_on(cli, evaluate):
    cli("train", meaningless("table.csv", named=False), "--out", "model", "--config", "by_heart.yaml")
    shuffled = meaningless("shuffled.csv", named=False, rows=slice(None, None, -1))
    honest = evaluate(shuffled, "--model", "model")
    assert (honest["pulsars"], honest["non_pulsars"]) == (60, 60)
    assert honest["average_precision"] < 0.7 < 0.99 < evaluate(shuffled, "--model", "model", "--include-trained")["f1"]


def test_nets_do_not_judge_the_files_that_they_trained_on(cli, survey):
    cli("train", survey, "--out", "model")
    assert "trained on 300 of these" in cli("evaluate", survey, "--model", "model")


def test_nets_do_not_judge_another_detection_of_what_they_trained_on(cli, evaluate):
    cli("train", meaningless("first.csv", 2, rows=slice(0, None, 2)), "--out", "model", "--config", "by_heart.yaml")
    second = meaningless("second.csv", 2, rows=slice(1, None, 2))
    assert evaluate(second, "--model", "model")["average_precision"] < 0.7


def test_folds_do_not_flatter_a_model_that_has_learnt_their_rows_before(cli, evaluate):
    cli("train", meaningless("table.csv", named=False), "--out", "model", "--config", "by_heart.yaml")
    assert evaluate("table.csv", "--folds", 3, "--from", "model")["average_precision"] < 0.7


def test_folds_keep_a_source_on_one_side(evaluate):
    options = "--folds", 3, "--config", "by_heart.yaml"
    assert evaluate(meaningless("named.csv", 3), *options)["average_precision"] < 0.7
    assert evaluate(meaningless("unnamed.csv", 3, named=False), *options)["average_precision"] > 0.8


def test_columns_are_found_by_name(cli, evaluate):
    cli("train", meaningless("table.csv"), "--out", "model", "--config", "by_heart.yaml")
    table = open_table("table.csv")
    write_rows(
        "reversed.csv", table.columns[::-1], ([*map(float, row[:12]), *row[12:]][::-1] for _, row in table.records())
    )
    assert evaluate("reversed.csv", "--model", "model") == evaluate("table.csv", "--model", "model")
    write_rows("other.csv", ["z", *table.columns[1:]], [[1.5] * 12 + ["", 1]])
    assert "no column a" in cli("evaluate", "other.csv", "--model", "model", status=2)


def test_the_published_recipe_writes_its_tables_and_plots(cli, toy, tmp_path):
    np.savetxt("table.csv", np.column_stack(toy), delimiter=",")
    (tmp_path / "short.yaml").write_text(
        "{loss: two_outputs, hidden: [16], epochs: 1, min_steps: 120, learning_rate: 0.03, pulsar_weight: 1,"
        " pulsars_drawn: 0.5, non_pulsar_share: 0.97, sweep: {shares: [0.5, 0.97], repeats: 2}}"
    )
    assert "Too few non-pulsars" in cli("train", "table.csv", "--out", "model", "--config", "short.yaml")
    even, skewed = ({k: float(v) for k, v in row.items()} for _, row in open_table("model/sweep.csv").rows())
    assert even["completeness"] > skewed["completeness"]
    assert even["non_pulsars_right"] < skewed["non_pulsars_right"]
    assert [len(list(open_table(f"model/{name}.csv").rows())) for name in ("nets", "labelled_votes")] == [10, 11]
    assert [path.read_bytes()[1:4] for path in tmp_path.glob("model/*.png")] == [b"PNG"] * 2


def test_labelled_files_adapt_the_shipped_committee(cli, evaluate, survey):
    rows = [[str(survey / row["path"]), row["label"]] for _, row in open_table(survey / "labels.csv").rows()]
    write_rows("few.csv", ["path", "label"], rows[:40])
    write_rows("rest.csv", ["path", "label"], rows[40:])
    assert "adapted" in cli("train", "few.csv", "--out", "model")
    shipped, adapted = evaluate("rest.csv"), evaluate("rest.csv", "--model", "model")
    assert load_model("model").fingerprint != load_model().fingerprint
    assert adapted["f1"] > shipped["f1"] - 0.03 > 0.8


def test_a_header_names_its_score_set(cli):
    scores = np.random.default_rng(0).random((20, len(PHYSICAL.columns))).tolist()
    rows = [[f"gone/{n}.pfd", *row, n % 2, "noise", 1.5] for n, row in enumerate(scores)]
    write_rows("table.csv", ["path", *PHYSICAL.columns, "label", "kind", "extra"], rows)
    cli("train", "table.csv", "--out", "model", "--config", "by_heart.yaml")
    load_model("model").check(PHYSICAL.name, PHYSICAL.version, PHYSICAL.columns)


def test_a_table_of_one_set_does_not_pass_for_another_of_its_size(cli):
    rows = [[*row, n % 2] for n, row in enumerate(np.random.default_rng(0).random((20, 8)).tolist())]
    for name in ("lyon8", "htru2"):
        write_rows(f"{name}.csv", [*score_sets()[name].columns, "label"], rows)
    cli("train", "htru2.csv", "--out", "model", "--config", "by_heart.yaml")
    assert load_model("model").score_set == "htru2"
    assert "holds the lyon8 scores" in cli("evaluate", "lyon8.csv", "--model", "model", status=2)
    assert "holds the lyon8 scores" in cli("run", "lyon8.csv", "--model", "model", "--out", "run", status=2)


def test_a_committee_trained_on_htru2_votes_on_raw_files(cli, evaluate, data):
    table = data / "tables" / "HTRU_2.csv"
    cli("train", table, "--scores", "htru2", "--out", "model")
    assert evaluate(table, "--model", "model")["average_precision"] > 0.925
    pairs = [row for _, row in open_table(data / "tables" / "HTRU_2-rows.csv").rows()]
    raw = psrvote.score((psrvote.read(data / row["path"]) for row in pairs), "htru2")
    published = np.loadtxt(table, delimiter=",")[[int(row["row"]) for row in pairs], :8]
    np.testing.assert_allclose(*map(load_model("model").outputs, (raw, published)), atol=1e-3)


def test_nets_on_panels_train_and_evaluate_through_the_same_commands(cli, evaluate, survey, tmp_path):
    rows = [[str(survey / row["path"]), row["label"]] for _, row in open_table(survey / "labels.csv").rows()]
    write_rows("few.csv", ["path", "label"], rows[:30])
    (tmp_path / "panels.yaml").write_text("{input: panels, panels: [time], epochs: 1, batch_size: 8, drawn: 0.5}")
    cli("train", "few.csv", "--out", "model", "--config", "panels.yaml")
    figures = evaluate("few.csv", "--model", "model")
    assert 13 <= figures["pulsars"] + figures["non_pulsars"] <= 17
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("evaluate table.csv", "--folds"),
        ("evaluate table.csv --folds 2 --model shipped", "neither --model"),
        ("evaluate table.csv --seed 1", "need --folds"),
        ("evaluate table.csv --folds 61", "61 different pulsars"),
        ("evaluate table.csv --folds 2 --json table.csv", "overwrite"),
        ("train table.csv --out .", "not a model"),
        ("train table.csv --out model --scores lyon8", "12 columns of scores, but the set lyon8 has 8"),
        ("train table.csv --out model --scores panels", "need candidate files"),
        ("train table.csv --out model --from shipped --config by_heart.yaml", "keeps its recipe"),
    ],
)
def test_wrong_usage_gets_one_line(cli, words, cause):
    meaningless("table.csv")
    assert cause in cli(*words.split(), status=2).splitlines()[-1]
