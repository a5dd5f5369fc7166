import shutil

INKED = """canvases => canvases.map(canvas =>
    new Set(canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data).size > 20)"""


def test_the_report_opens_alone_and_offline_with_everything_drawn(field, page, read_csv, tmp_path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.context.set_offline(True)
    alone = shutil.copy(field / "run" / "report.html", tmp_path)
    page.goto(f"file://{alone}")
    page.wait_for_selector("#best article:last-child canvas")

    assert requests == [f"file://{alone}"]
    shown = [row.split()[:2] for row in page.locator("#votes tbody tr").all_inner_texts()]
    assert shown == [[row["min_votes"], row["candidates"]] for row in read_csv(field / "run" / "votes.csv")]
    assert page.locator("#best article").count() == 10
    assert page.locator("canvas").evaluate_all(INKED) == [True] * (2 + 4 * 10)
    assert "Jmissed" in page.locator("#known > table").inner_text()
    assert "truncated" in page.inner_text("#rejections")
    assert " s" in page.inner_text("#timings")
    assert str(field / "psrcat.db") in page.inner_text("#provenance")


def test_names_of_files_and_pulsars_are_only_text(field, page):
    page.goto((field / "run" / "report.html").as_uri())
    text = page.text_content("main")
    assert all(name in text for name in ('<img src=x onerror="window.ran=1"><!--', "<b>cut.pfd", "J<i>known"))
    assert page.locator("img, i, #rejections b").count() == 0


def test_a_run_with_no_votes_has_a_report_too(field, page, psrvote, tmp_path):
    psrvote("run", field / "candidates" / "stray0.pfd", "--out", tmp_path / "run", "--workers", 1, "--images", "none")
    page.goto((tmp_path / "run" / "report.html").as_uri())
    page.wait_for_selector("#plane canvas")
    assert "No candidate has a vote" in page.inner_text("main")
