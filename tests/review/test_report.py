import shutil

from psrvote.sky import format_position
from psrvote.store.record import percent

INKED = """canvases => canvases.map(canvas =>
    new Set(canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data).size > 20)"""


def test_the_report_opens_alone_and_offline_with_everything_drawn(field, page, read_csv, tmp_path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.context.set_offline(True)
    alone = shutil.copy(field / "run" / "report.html", tmp_path)
    page.goto(f"file://{alone}")
    page.wait_for_selector("#others article:last-child canvas")

    assert requests == [f"file://{alone}"]
    shown = [row.split()[:2] for row in page.locator("#votes tbody tr").all_inner_texts()]
    assert shown == [[row["min_votes"], row["candidates"]] for row in read_csv(field / "run" / "votes.csv")]
    assert [page.locator(f"#{section} article").count() for section in ("new", "others")] == [9, 1]
    assert page.locator("canvas").evaluate_all(INKED) == [True] * (2 + 4 * 10 + 3 * 2)
    assert "Jmissed" in page.locator("#known details[open]").inner_text()
    assert "truncated" in page.inner_text("#rejections")
    assert " s" in page.inner_text("#timings")
    assert str(field / "psrcat.db") in page.inner_text("#provenance")


def test_names_of_files_and_pulsars_are_only_text(field, page):
    page.goto((field / "run" / "report.html").as_uri())
    text = page.text_content("main")
    assert all(name in text for name in ('<img src=x onerror="window.ran=1"><!--', "<b>cut.pfd", "J<i>known"))
    assert page.locator("img, i, #rejections b").count() == 0


def test_a_run_with_no_votes_has_a_report_too(field, page, psrvote, tmp_path):
    psrvote("run", field / "candidates" / "stray0.pfd", "--out", tmp_path / "run", "--images", "none")
    page.goto((tmp_path / "run" / "report.html").as_uri())
    page.wait_for_selector("#plane canvas")
    assert "No group is worth a look" in page.inner_text("main")


def test_the_new_candidates_lead_with_their_positions_and_every_link_leads_somewhere(field, page, read_csv):
    page.goto((field / "run" / "report.html").as_uri())
    new = [row for row in read_csv(field / "run" / "groups.csv") if row["votes"] == "10" and row["status"] != "known"]
    assert page.locator("section").first.get_attribute("id") == "new"
    for row, card in zip(new, page.locator("#new article").all_inner_texts(), strict=True):
        assert row["id"] in card and format_position(float(row["ra_deg"]), float(row["dec_deg"]))[1] in card
        assert card.count("±") >= 2 and row["why"] in card and card.startswith(f"Rank {row['rank']} ")
    assert "utc_start  two" in page.inner_text("#new")
    assert all(page.locator(link.get_attribute("href")).count() for link in page.locator("nav a").all())


def test_the_known_pulsars_are_counted_alike_in_the_log_the_report_and_the_tables(field, page, read_csv):
    page.goto((field / "run" / "report.html").as_uri())
    cells = [row.split("\t")[1:] for row in page.locator("#known-counts tbody tr").all_inner_texts()]
    assert cells == [["1", "1", "0", "2"], ["0", "0", "1", "1"]]
    assert page.inner_text("#known h2") == "Known pulsars: 3" and "3\nknown pulsars" in page.inner_text(".figures")
    assert (
        "Known pulsars: 3; see known_pulsars.csv\n"
        "  2 clearly seen, as in the table: 1 kept, 1 turned down (Jmissed)\n"
        "  1 faint or uncertain: 0 kept, 0 turned down, 1 doubtful\n"
    ) in (field / "log").read_text()
    assert [row["in_share"] for row in read_csv(field / "run" / "known_pulsars.csv")] == ["true", "false", "true"]
    kept = [row["known_pulsars"] for row in read_csv(field / "run" / "completeness.csv")]
    assert (kept[0], kept[-1]) == ("1", "2")


def test_unread_files_are_named_and_a_long_command_keeps_its_options(field, page, psrvote, tmp_path):
    (tmp_path / "cut.tar").write_bytes(b"x" * 600)
    files = [*field.glob("candidates/**/*.pfd"), tmp_path / "cut.tar"]
    psrvote("run", *files, "--out", tmp_path / "run", "--images", "none", status=1)
    page.goto((tmp_path / "run" / "report.html").as_uri())
    assert "cut.tar" in page.inner_text("#unread") and "--images none" in page.inner_text("#provenance")


def test_a_rare_share_is_not_shown_as_nothing():
    assert percent(100 * 3 / 100_000) == "0.0030"
