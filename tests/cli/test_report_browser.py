"""Reports in headless Chromium. Each test leaves screenshots in its temporary folder."""

import shutil

import pytest

from conftest import lacking
from support.browser import launch
from support.models import Llama, make_model
from support.pages import awkward_model, many_tensors
from support.server import Reply, serve

pytestmark = pytest.mark.full

PHONE, DESKTOP = 360, 1280
COMPLAINTS = ("Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown")
UNFOLD = "document.querySelectorAll('details').forEach(d => d.open = true)"
PAGE_WIDTH = "document.documentElement.scrollWidth"

# The lowest contrast, by WCAG's formula, of any text on the ground behind it.
LOWEST_CONTRAST = """(() => {
  const luminance = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(v => v / 255)
    .map(v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4)
    .reduce((sum, v, i) => sum + v * [0.2126, 0.7152, 0.0722][i], 0.05);
  const own = e => getComputedStyle(e).backgroundColor;
  const ground = e => own(e) === 'rgba(0, 0, 0, 0)' ? ground(e.parentElement) : own(e);
  let lowest = 21;
  for (const e of document.body.querySelectorAll('*')) {
    if ([...e.childNodes].some(node => node.nodeType === Node.TEXT_NODE && node.data.trim())) {
      const ratio = luminance(getComputedStyle(e).color) / luminance(ground(e));
      lowest = Math.min(lowest, Math.max(ratio, 1 / ratio));
    }
  }
  return lowest;
})()"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = shutil.which("chromium") or lacking("Chromium is not installed: run ./dev test --full")
    with launch(program, tmp_path_factory.mktemp("profile")) as browser:
        yield browser


MODELS = {"plain": lambda seed: make_model(Llama(experts=4, seed=seed)), "many": many_tensors, "markup": awkward_model}


@pytest.mark.parametrize("name", MODELS)
def test_a_report_is_quiet_legible_and_no_wider_than_the_screen(ggufkit, browser, tmp_path, name):
    model, base = (MODELS[name](seed).write(tmp_path / f"{seed}.gguf") for seed in (0, 1))
    ggufkit("report", model, tmp_path / "report.html", "--base", base)
    with serve(tmp_path) as server:
        server.script = lambda request: Reply(
            200, (tmp_path / "report.html").read_bytes(), {"Content-Type": "text/html"}
        )
        browser.go(f"{server.url}/report.html")
        grounds = set()
        for width, scheme in (PHONE, "dark"), (DESKTOP, "light"):
            browser.show(width, scheme)
            assert browser.evaluate(PAGE_WIDTH) == width
            browser.screenshot(tmp_path / f"{width}.png", 0, width, 2400)
            grounds.add(browser.evaluate("getComputedStyle(document.body).backgroundColor"))
            assert name == "many" or browser.evaluate(LOWEST_CONTRAST) >= 4.5
        assert len(grounds) == 2  # so the policy lets the style sheet through

        browser.evaluate(UNFOLD)
        for width in DESKTOP, PHONE:
            browser.show(width)
            assert browser.evaluate(PAGE_WIDTH) == width
        assert browser.evaluate("document.title").endswith(": model report")
        assert browser.evaluate("document.scripts.length + document.images.length") == 0
    assert browser.heard(*COMPLAINTS) == []
    asked = [event["request"]["url"] for event in browser.heard("Network.requestWillBeSent")]
    assert [url for url in asked if url != "data:,"] == [f"{server.url}/report.html"]
    assert [request.path for request in server.log] == ["/report.html"]


def test_these_checks_fail_on_a_bad_page(browser, tmp_path):
    page = tmp_path / "bad.html"
    page.write_text('<body style="background:#fff"><p style="color:#aaa;width:2000px">pale <img src="absent.png">')
    browser.show(DESKTOP)
    browser.go(page.as_uri())
    assert browser.evaluate(PAGE_WIDTH) > DESKTOP
    assert browser.evaluate(LOWEST_CONTRAST) == pytest.approx(2.32, abs=0.01)
    assert len(browser.heard("Network.requestWillBeSent")) == 2
    assert browser.heard(*COMPLAINTS)
