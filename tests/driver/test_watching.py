import re
import shutil
import socket
import ssl

import psutil
import pytest
from playwright.sync_api import sync_playwright

from running import candidates_in, finish, holding, psrvote, start, wait_until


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
        found = wait_until(lambda: re.search(r"http://127.0.0.1:\d+/status", psrvote("status", folder / "run").stdout))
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


def test_the_dashboard_shows_the_score_jobs_in_a_browser(live):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    column = """name => window.Bokeh?.documents.flatMap(document => [...document._all_models.values()])
        .flatMap(model => Array.from(model.data?.[name] ?? [])) ?? []"""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        errors = []
        page.on("pageerror", errors.append)
        page.goto(live[1], timeout=120_000)
        wait_until(lambda: "score" in page.evaluate(column, "name"))
        wait_until(lambda: "5 / 6" in page.evaluate(column, "done"))
        assert page.locator("canvas").count() and not errors
