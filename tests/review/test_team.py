import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from psrvote.errors import UsageError
from psrvote.labelled import load_examples
from psrvote.labelled.label_file import LabelFile
from psrvote.labelled.labels import Opinion
from psrvote.run import open_run
from reviewing import choose, click, opinions, press, shown, verdicts, visit


@pytest.fixture
def bob(review, serve):
    """A second reviewer's page, from a server of their own."""
    page = review.context.new_page()
    visit(page, serve("bob").url)
    expect(review.locator("#queue")).to_contain_text("with bob")
    return page


def test_two_people_at_once_are_handed_different_candidates(review, bob, run, read_csv):
    for _ in range(5):
        assert shown(review) != shown(bob)
        press(review, "1")
        press(bob, "5")
    rows = read_csv(run / "labels.csv")
    assert len({row["id"] for row in rows}) == len(rows) == 10
    assert {(row["author"], row["verdict"]) for row in rows} == {("ann", "pulsar"), ("bob", "noise")}


def test_nobodys_label_or_undo_replaces_anothers_and_a_dispute_has_its_own_queue(review, bob, run):
    first, name = shown(review), review.inner_text("#file")
    press(review, "n", *"faint", "Enter", "6")
    hers = (run / "labels.csv").read_bytes()
    press(bob, "Home", "4")
    assert verdicts(run) == {first: "disputed"} and choose(review, verdict="disputed") == [name]
    expect(review.locator("#opinions")).to_contain_text("pulsar, tier 2 ann")
    (ann, _) = opinions(run)[first]
    assert (ann.tier, ann.comment, ann.time[-1]) == ("2", "faint", "Z")
    press(bob, "u")
    assert (run / "labels.csv").read_bytes() == hers


def test_a_third_person_settles_a_dispute_for_review_exports_and_training(review, serve, run):
    first, second = review.evaluate("state.queue")[:2]
    for id_, author, verdict in (first, "bob", "noise"), (first, "cy", "pulsar"), (second, "bob", "noise"):
        LabelFile(run).set(id_, "", author, Opinion(verdict, author))
    assert len(choose(review, verdict="disputed")) == 1
    press(review, "3")
    assert verdicts(run)[first] == "disputed"
    press(review, "1")
    expect(review.locator("#queue .verdict")).to_have_text("pulsar")
    assert sorted(open_run(run).to_pandas().verdict.dropna()) == ["noise", "pulsar"]
    assert sorted(load_examples(run / "labels.csv").labels) == [False, True]


def test_tier_2_has_a_queue_of_its_own(review):
    press(review, "1")
    name = review.inner_text("#file")
    press(review, "6", "5")
    assert len(choose(review, verdict="pulsar")) == 2
    assert choose(review, verdict="tier 2") == [name] and review.inner_text("#queue .verdict") == "tier 2"


def test_a_typed_name_outlasts_the_port_but_gives_way_to_as(page, serve, run):
    def name_on(server):
        return visit(page, server.url).input_value("#author")

    visit(page, (first := serve(None)).url).fill("#author", "Zoë; x=1")
    press(page, "Enter")
    assert name_on(serve(None)) == "Zoë; x=1"
    first.author, first.token = "bob", "another"  # As when it is started again, on the same port.
    assert name_on(first) == "bob"
    page.fill("#author", "cy")
    press(page, "Enter", "5")
    assert name_on(first) == "cy" and [said[0].author for said in opinions(run).values()] == ["cy"]
    assert name_on(serve("bob")) == "bob"


def test_an_unsigned_label_can_be_removed_and_a_teammates_cannot(review, run):
    LabelFile(run).set(first := shown(review), "", "", Opinion("pulsar"))
    LabelFile(run).set(first, "", "bob", Opinion("known", "bob"))
    click(review, "#remove")
    press(review, "Backspace")
    assert [opinion.author for opinion in opinions(run)[first]] == ["bob"] and review.is_disabled("#remove")
    press(review, "u")
    assert len(opinions(run)[first]) == 2


def test_undo_restores_the_whole_row(review, run):
    typed = "path,label,verdict,time,format_version,id,author,tier,comment,mine\n"
    typed += f"/x,1,pulsar,then,2,{shown(review)},Ann,2,hm,kept\n"
    (run / "labels.csv").write_text(typed)
    press(review, "5")
    click(review, "#undo")
    assert (run / "labels.csv").read_text() == typed


def test_label_files_merge_and_training_and_exports_know_of_disputes(run, psrvote, tmp_path):
    theirs = shutil.copytree(run, tmp_path / "theirs")
    rows = open_run(run).to_pandas(10)[:3]
    for folder, author, said in (run, "ann", ["pulsar", "pulsar"]), (theirs, "bob", ["noise", "known", "noise"]):
        for id_, path, verdict in zip(rows.id, rows.path, said, strict=False):
            LabelFile(folder).set(id_, path, author, Opinion(verdict, author))
    LabelFile(theirs).set("", "/another/survey.pfd", "bob", Opinion("noise", "bob"))
    assert "Added 3 labels" in (told := psrvote("review", run, "--merge", theirs)) and "Disputed: 1" in told
    assert "Left out the labels of 1 candidate" in told
    assert "Added 0 labels" in psrvote("review", run, "--merge", theirs / "labels.csv")
    assert list(open_run(run).to_pandas(10).verdict[:3]) == ["disputed", "known", "noise"]
    examples = load_examples(run / "labels.csv")
    assert sorted(examples.labels) == [False, True] and "dispute: 1" in " ".join(examples.remarks)


def test_two_reviewers_lose_none_of_each_others_labels(tmp_path):
    def label_many(name):
        labels = LabelFile(tmp_path)
        for number in range(20):
            labels.set("", f"/{name}/{number}.pfd", name, Opinion("noise", name))

    with ThreadPoolExecutor() as pool:
        list(pool.map(label_many, "ab"))
    assert len(verdicts(tmp_path)) == 40
    assert [each.name for each in tmp_path.iterdir()] == ["labels.csv"]


def test_saving_a_label_keeps_all_that_was_typed_and_the_files_mode(tmp_path):
    typed = [
        "Ann's labels\r\n",
        "note;path;label;verdict;time;format_version\r\n",
        "# from Tuesday\r\n",
        '"look again\n# with pdmp";/a.pfd;1;pulsar;;1;no heading\r\n',
        '"first\n# second";/b.pfd;0;RFI;;1;;nor here\r\n',
    ]
    (path := tmp_path / "labels.csv").write_bytes("".join(typed).encode())
    path.chmod(0o600)
    labels = LabelFile(tmp_path)
    labels.set("a" * 16, "/a.pfd", "", Opinion("noise"))
    labels.set("c" * 16, "/c.pfd", "", Opinion("known"))
    assert verdicts(tmp_path) == {"a" * 16: "noise", "/b.pfd": "interference", "c" * 16: "known"}
    labels.set("a" * 16, "/a.pfd", "", None)
    labels.set("c" * 16, "/c.pfd", "", None)
    typed[1] = typed[1].replace("\r", ";;;id;author;tier;comment\r")
    typed[3] = f'"look again\n# with pdmp";/a.pfd;;;;2;no heading;;{"a" * 16};;;\r\n'
    assert path.read_bytes().decode() == "".join(typed)
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("row", "cause"),
    [("1,pulsar,,3", "format version 3"), ("1,pulsr,,1", "not a label"), ("1,noise,,1", "contradicts")],
)
def test_labels_that_cannot_be_understood_are_left_alone(tmp_path, row, cause):
    (tmp_path / "labels.csv").write_text(text := f"path,label,verdict,time,format_version\n/a.pfd,{row}\n")
    with pytest.raises(UsageError, match=f"line 2: .*{cause}"):
        LabelFile(tmp_path).set("b" * 16, "/b.pfd", "", Opinion("noise"))
    assert (tmp_path / "labels.csv").read_text() == text
