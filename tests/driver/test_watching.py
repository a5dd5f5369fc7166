import re
import socket
import ssl

import psutil
import pytest
from playwright.sync_api import expect

from running import candidates_in, finish, holding, psrvote, rows_of, start, wait_until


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
        found = wait_until(lambda: re.search(r"http://127.0.0.1:\d+/run", psrvote("status", folder / "run").stdout))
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
                if plain.recv(5) == b"HTTP/":
                    web += 1
                    continue
            except ConnectionError:
                pass
        with socket.create_connection(port, timeout=30) as plain, pytest.raises(OSError):
            if not keyless.wrap_socket(plain).recv(1):  # dask would greet a peer that it accepts.
                raise ConnectionError
        guarded += 1
    assert (guarded, web) == (5, 3)  # The scheduler, two nannies and two workers; their pages.


def test_the_dashboard_tells_how_the_run_stands_and_how_it_ended(live, page):
    column = """name => window.Bokeh?.documents.flatMap(document => [...document._all_models.values()])
        .flatMap(model => Array.from(model.data?.[name] ?? [])) ?? []"""
    page.goto(live[1], timeout=120_000)
    dasks = page.query_selector("iframe").content_frame()
    wait_until(lambda: "score" in dasks.evaluate(column, "name"))
    wait_until(lambda: "5 / 6" in dasks.evaluate(column, "done"))
    expect(page.locator("#progress")).to_contain_text("250 candidates have their votes")
    assert page.inner_text("#state").startswith("score") and 0.8 < page.evaluate("bar.value") < 1
    live[2].unlink()
    expect(page.locator("#state")).to_have_text("complete", timeout=60_000)
    shown = page.locator("#candidates td").all_inner_texts()
    assert shown == [row["candidates"] for row in rows_of(live[2].parent / "run" / "votes.csv")]


def test_the_dashboard_of_a_killed_run_does_not_look_finished(survey, tmp_path, page):
    env, held = holding(tmp_path, (first := candidates_in(survey)[0]).name)
    (tmp_path / "local.yaml").write_text("cluster: local\ndashboard_port: 0\n")
    driver = start("run", first, "--out", tmp_path / "run", "--config", tmp_path / "local.yaml", env=env)
    wait_until(held.exists)
    page.goto(next(found[0] for line in driver.stdout if (found := re.search(r"http://\S+", line))))
    expect(page.locator("#state")).to_contain_text("score")
    driver.kill()
    held.unlink()
    expect(page.locator("#state")).to_contain_text("killed before it ended")
    finish(driver, status=-9)
