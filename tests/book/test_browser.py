"""The built site in real Chromium, with every other host blocked, and a chapter in JupyterLab."""

import functools
import http.server
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

pytestmark = pytest.mark.site
ROOT = Path(__file__).parents[2]
SITE = ROOT / "_build" / "html"
PAGES = sorted(path.relative_to(SITE).as_posix() for path in SITE.glob("book/**/*.html"))
BROWSERS = ["chromium", "google-chrome", "chromium-browser"]
QUIET = ["--disable-background-networking", "--disable-quic", "--disable-gpu"]
PROSE = """() => {
  const article = document.querySelector('article').cloneNode(true);
  article.querySelectorAll('pre, code, mjx-container, .sig').forEach(node => node.remove());
  return article.textContent;
}"""
PRICES = """table([{"Class": "$5-$10"}], "Prices", "From $5 to $10.")
display({"text/html": '<p class="control">$5-$10</p>'}, raw=True)"""


class Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def site():
    handler = functools.partial(Handler, directory=SITE)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, BROWSERS)), None)
    assert program, "Install Chromium, or set CHROMIUM to its program."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def page(browser):
    """A phone in dark mode. Its `problems` lists script errors and failed requests."""
    page = browser.new_page(viewport={"width": 400, "height": 800}, color_scheme="dark")
    page.set_default_timeout(120_000)
    page.problems = []
    page.route(lambda url: urlsplit(url).hostname != "127.0.0.1", lambda route: route.abort())
    page.on("pageerror", lambda error: page.problems.append(str(error)))
    page.on("requestfailed", lambda request: page.problems.append(request.url))
    page.on("response", lambda reply: reply.status >= 400 and page.problems.append(reply.url))
    yield page
    page.close()


@pytest.mark.parametrize("name", [*PAGES, "search.html", "genindex.html"])
def test_a_page_works_offline_on_a_phone(site, page, name):
    page.goto(f"{site}/{name}")
    page.evaluate("async () => { await window.MathJax?.startup?.promise }")
    assert page.locator(".math:not(:has(mjx-container)), mjx-merror").count() == 0
    if name in PAGES:
        assert not re.findall(r"\\[a-zA-Z(\[]+|\$[^$\n]+\$|\{\w+\}`|:\w+:`", page.evaluate(PROSE))
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert page.evaluate("document.documentElement.dataset.theme") == "dark"
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    for explorer in page.locator(".fl-explorer").all():
        picture = explorer.locator("img:visible")
        for slider in explorer.locator("input").all():
            before = picture.get_attribute("src")
            slider.press("ArrowRight")
            assert picture.get_attribute("src") != before
            assert slider.get_attribute("aria-valuetext") in picture.get_attribute("alt")
    assert page.problems == []


def test_the_search_and_the_phones_menu_work(site, page):
    page.goto(f"{site}/search.html?q=Hessian")
    page.locator("#search-results a[href*='personalization/per-fedavg']").first.click()
    page.wait_for_load_state()
    link = page.locator(".bd-sidebar-primary a[href*='foundations/partitions']")
    page.locator(".primary-toggle:visible").click()
    link.click()
    page.wait_for_url("**/partitions.html")


@pytest.fixture
def lab(tmp_path):
    notebook = nbformat.read(ROOT / "book" / "foundations" / "partitions.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell(PRICES))
    nbformat.write(notebook, tmp_path / "partitions.ipynb")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, token = free.getsockname()[1], secrets.token_hex()
    options = {
        "ip": "127.0.0.1",
        "port": port,
        "IdentityProvider.token": token,
        "ServerApp.root_dir": tmp_path,
        "ServerApp.allow_root": True,
        "LabApp.open_browser": False,
        "LabApp.expose_app_in_browser": True,
        "LabApp.news_url": None,
        "LabApp.extension_manager": "readonly",
        "LabApp.check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
    }
    folders = {
        f"JUPYTER_{kind}_DIR": str(tmp_path / kind) for kind in ["CONFIG", "DATA", "RUNTIME"]
    }
    command = [sys.executable, "-m", "jupyterlab", *(f"--{k}={v}" for k, v in options.items())]
    with subprocess.Popen(command, env=os.environ | folders) as server:
        try:
            while not any(tmp_path.glob("RUNTIME/jpserver-*.json")) and server.poll() is None:
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/lab/tree/partitions.ipynb?token={token}"
        finally:
            server.terminate()


def test_an_explorer_recomputes_and_names_stay_text_in_jupyterlab(lab, page):
    page.set_viewport_size({"width": 1200, "height": 20_000})  # Lab draws only the cells in view.
    page.goto(lab)
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
    )
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
    picture = page.locator(".widget-html img")
    before = picture.get_attribute("src")
    page.locator(".widget-slider .noUi-handle").first.press("ArrowRight")
    expect(page.locator(".widget-readout").first).to_have_text("0.013")  # The site has no such α.
    expect(picture).not_to_have_attribute("src", before, timeout=60_000)
    page.locator(".control mjx-container").wait_for()  # MathJax has come as far as the last output.
    assert page.locator(".fl-table td").last.inner_text() == "$5-$10"
    assert page.locator(".fl-caption").last.inner_text() == "Prices. From $5 to $10."
    assert page.locator(".jp-RenderedText[data-mime-type*='stderr']").count() == 0
