import re
import socket
import ssl
from contextlib import suppress
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import urlopen

import psutil
import pytest
from playwright.sync_api import expect

from running import candidates_in, copy_of, finish, holding, psrvote, rows_of, start, wait_until


def answer_to(address):
    try:
        with urlopen(address) as answer:
            return answer.status
    except HTTPError as refusal:
        return refusal.code


def address_printed_by(driver):
    return next(found[0] for line in driver.stdout if (found := re.search(r"http://\S+", line)))


@pytest.fixture(scope="module")
def live(survey, tmp_path_factory):
    """A driver whose last block is held up, with its dashboard's address and the file that holds it."""
    folder = tmp_path_factory.mktemp("live")
    env, held = holding(folder, candidates_in(survey)[-1].name)
    (folder / "local.yaml").write_text("cluster: local\ndashboard_port: 0\nstall_seconds: 600\n")
    options = ("--config", folder / "local.yaml", "--block-size", 50, "--workers", 2)
    driver = start("run", survey, "--out", folder / "run", *options, env=env)
    try:
        wait_until(held.exists)
        found = wait_until(lambda: re.search(r"http://127.0.0.1:\d+/\S+/run", psrvote("status", folder / "run").stdout))
        yield driver, found[0], held
    finally:
        held.unlink(missing_ok=True)
        finish(driver)


def test_everything_listens_on_loopback_and_dask_answers_no_one_without_the_key(live):
    driver = psutil.Process(live[0].pid)
    ports = {
        each.laddr
        for process in (driver, *driver.children(recursive=True))
        for each in process.net_connections()
        if each.status == psutil.CONN_LISTEN
    }
    assert {port.ip for port in ports} == {"127.0.0.1"}
    keyless = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    keyless.check_hostname, keyless.verify_mode = False, ssl.CERT_NONE
    web = guarded = 0
    for port in ports:
        with socket.create_connection(port, timeout=30) as plain:
            plain.sendall(b"GET /health HTTP/1.0\r\n\r\n")
            try:
                if plain.recv(12) == b"HTTP/1.1 403":
                    web += 1
                    continue
            except ConnectionError:
                pass
        with socket.create_connection(port, timeout=30) as plain, pytest.raises(OSError):
            if not keyless.wrap_socket(plain).recv(1):  # dask would greet a peer that it accepts.
                raise ConnectionError
        guarded += 1
    assert (guarded, web) == (5, 3)  # The scheduler, two nannies and two workers; their pages.


def test_no_page_is_served_without_the_token_and_only_its_owner_can_read_that(live):
    driver, address, held = live
    root, token, _ = address.rsplit("/", 2)
    assert [answer_to(f"{root}/{token}/{page}") for page in ("news", "json/counts.json", "")] == [200] * 3
    for page in "", "run", "news", "status", "sitemap.json", "metrics", "/run", f"{token[:-1]}/run", "%C3%A9/run":
        assert answer_to(f"{root}/{page}") == 403
    files = [path for path in (held.parent / "run").rglob("*") if path.is_file() and path.name[0] != "."]
    assert [path.stat().st_mode & 0o777 for path in files if token.encode() in path.read_bytes()] == [0o600]
    assert not any(token in " ".join(child.cmdline()) for child in psutil.Process(driver.pid).children(True))


def test_the_dashboard_tells_how_the_run_stands_and_how_it_ended(live, page):
    column = """name => window.Bokeh?.documents.flatMap(document => [...document._all_models.values()])
        .flatMap(model => Array.from(model.data?.[name] ?? [])) ?? []"""
    page.goto(live[1])
    dasks = page.query_selector("iframe").content_frame()
    wait_until(lambda: "score" in dasks.evaluate(column, "name"))
    wait_until(lambda: "5 / 6" in dasks.evaluate(column, "done"))
    expect(page.locator("#progress")).to_contain_text("250 candidates have their votes")
    assert page.inner_text("#state").startswith("score") and 0.8 < page.evaluate("bar.value") < 1
    live[2].unlink()
    expect(page.locator("#state")).to_have_text("complete")
    shown = page.locator("#candidates td").all_inner_texts()
    assert shown == [row["candidates"] for row in rows_of(live[2].parent / "run" / "votes.csv")]


def test_a_killed_run_never_looks_finished_and_its_successor_counts_what_was_stored(survey, tmp_path, page):
    """One command has ended, one is killed after a block, and the third takes its port and is open to all."""
    files, run = copy_of(survey, tmp_path / "survey", 30), tmp_path / "run"
    (tmp_path / "survey" / "a-cut.pfd").write_bytes(b"")
    psrvote("run", tmp_path / "survey" / "a-cut.pfd", *files[:10], "--out", run, "--images", "none")

    def held_at_the_last_file(name, config):
        (folder := tmp_path / name).mkdir()
        (folder / "local.yaml").write_text(f"cluster: local\nstall_seconds: 600\n{config}")
        env, held = holding(folder, files[-1].name)
        options = "--config", folder / "local.yaml", "--workers", 1, "--block-size", 10
        driver = start("run", tmp_path / "survey", "--out", run, *options, env=env)
        wait_until(held.exists)
        return driver, held, address_printed_by(driver)

    killed, held, address = held_at_the_last_file("first", "dashboard_port: 0")
    page.context.route("**/status", lambda route: route.abort())  # dask's panels are slow to load.
    page.goto(address)
    expect(page.locator("#progress")).to_contain_text("20 candidates have their votes")
    worker = psutil.Process(int(held.read_text().split()[0]))
    killed.kill()
    # Let go, it could store its block before it missed its driver, and the next command would have nothing to wait for.
    with suppress(psutil.NoSuchProcess):
        worker.kill()
    finish(killed, status=-9)

    port = urlsplit(address).port
    resumed, held, _ = held_at_the_last_file("second", f"dashboard_port: {port}\ndashboard_open: true")
    (other := page.context.new_page()).goto(f"http://127.0.0.1:{port}/run", wait_until="commit")
    expect(other.locator("#progress")).to_contain_text("20 candidates have their votes; 1 of 2 blocks done")
    expect(other.locator("#progress")).to_contain_text("of about 20 candidates")
    wait_until(lambda: "Rejected: 1" in psrvote("status", run).stdout, 60)
    with other.expect_event("dialog") as alert:  # It halts the page, as a browser does to a hidden tab.
        other.evaluate("setTimeout(alert)")
    held.unlink()
    finish(resumed)
    alert.value.dismiss()
    expect(other.locator("#state")).to_have_text("complete")
    assert "killed before it ended" in page.inner_text("#state")


def test_the_dashboard_shows_an_injections_progress_and_its_failure(survey, tmp_path, page):
    files, run = copy_of(survey, tmp_path / "survey", 201), tmp_path / "run"
    psrvote("run", tmp_path / "survey", "--out", run, "--images", "none")
    files[0].unlink()
    env, held = holding(tmp_path, files[-1].name)
    (tmp_path / "local.yaml").write_text("cluster: local\ndashboard_port: 0\nstall_seconds: 600\n")
    driver = start("inject", run, "--count", 201, "--config", tmp_path / "local.yaml", "--workers", 1, env=env)
    page.route("**/status", lambda route: route.abort())
    page.goto(address := address_printed_by(driver))
    expect(page.locator("#progress")).to_have_text("199 of 201 pulsars injected")
    assert 0 < page.evaluate("bar.value") < 1
    wait_until(lambda: address in psrvote("status", run).stdout, 10)
    wait_until(held.exists)
    held.unlink()
    expect(page.locator("#state")).to_contain_text("1 host could not be read")
    finish(driver, status=1)
    assert page.inner_text("#state").startswith("incomplete")
    assert "Injection: incomplete" in psrvote("status", run).stdout
