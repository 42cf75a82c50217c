import html
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.helpers import ROOT
from tests.study.leaderboard.records import HOSTILE, cost, leaderboard, record


def write_hostile_runs():
    """Each name is a backbone, weights, a class and a folder; the last is the data set too."""
    for index, name in enumerate(HOSTILE):
        classes = {"IoU": dict.fromkeys(HOSTILE, 50.0 - index)}
        weights = {"source": name, "sha256": str(index)}
        record(index, name, 50.0 - 2 * index, dataset=HOSTILE[0], pretrained=weights, per_class=classes)
        record(name.replace("/", "")).write_text("damaged")


def test_names_stay_text_in_the_terminal_markdown_and_csv():
    write_hostile_runs()
    record("escape", "red\x1b[31m\nline\ud800", 1.0, dataset=HOSTILE[0])
    out, rows = leaderboard()
    names = [*HOSTILE, r"red\x1b[31m\nline\ud800"]
    assert all(name in out for name in names)
    assert [row["backbone"] for row in rows] == [f"'{name}" if name[0] in "=@" else name for name in names]
    assert not [cell for row in rows for cell in row.values() if cell.startswith(("=", "+", "@"))]
    page = MarkdownIt().enable(["table", "strikethrough"]).render(Path("out/leaderboard.md").read_text("utf-8"))
    assert [html.unescape(cell) for cell in re.findall(r"<tr>\n<td.*\n<td>([^<]*)</td>", page)] == names
    assert not re.search("<(script|img|em|code|a)[ >]", page)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles_and_sets_names_as_text():
    write_hostile_runs()
    for index in range(90):  # more than a page, and beside the published table
        record(f"many{index}", f"net{index}", index)
    leaderboard()
    source = Path("out/leaderboard.tex")
    # With this, the log lists each character that is set.
    source.write_text(source.read_text("utf-8").replace(r"\begin{document}", r"\showoutput\begin{document}"))
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=batchmode", source.name], cwd="out", capture_output=True
    )
    log = Path("out/leaderboard.log").read_text("latin-1")
    assert done.returncode == 0 and "Float too large" not in log, log[-2000:]
    characters = "".join(re.findall(r"^\.+\\[A-Z0-9]+/\S+ (\S)$", log, re.MULTILINE))
    for expected in ("=1+1", "100%", "input", "#1", "&amp;", "[x](y)*z*", "[U+9AA8]", "net0", "net89"):
        assert expected in characters


def test_the_command_imports_no_heavy_library():
    record("a")
    command = [sys.executable, "-Ximporttime", ROOT / "tools" / "leaderboard.py", "runs", "--out", "out"]
    done = subprocess.run(command, capture_output=True, text=True)
    imported = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert "45.00" in done.stdout and "jinja2" in imported
    assert not imported & {"torch", "numpy", "mmengine", "matplotlib", "plotly"}


@pytest.fixture(scope="module")
def chromium():
    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (browser and driver):
        pytest.skip("needs chromium and chromedriver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = browser
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in ("headless", "no-sandbox", "disable-dev-shm-usage", "window-size=1400,1600"):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        yield session


class Page:
    """The first table of the page that was just written, and its charts."""

    def __init__(self, browser):
        self.browser = browser
        browser.get(Path("out/leaderboard.html").absolute().as_uri())

    def read(self, selector, expression="node.textContent"):
        script = f"return [...document.querySelectorAll(arguments[0])].map(node => {expression})"
        return self.browser.execute_script(script, f"#table-1 {selector}")

    def backbones(self):
        return self.read("tbody tr:not([hidden]) td:nth-child(2)")

    def click(self, within, text):
        self.browser.find_element("xpath", f"//*[@id='table-1']//{within}//button[.='{text}']").click()

    def expect(self, selector, holds, *expression):
        """Charts are drawn some time after they come into view."""
        from selenium.webdriver.support.wait import WebDriverWait

        WebDriverWait(self.browser, 120, 0.05).until(lambda _: holds(self.read(selector, *expression)), selector)

    def expect_trace(self, chart, index, axis, values):
        self.expect(f".{chart} .plot", lambda found: found == [values], f"node.data?.[{index}]?.{axis}")

    def assert_clean(self):
        assert self.browser.get_log("browser") == []
        assert self.browser.execute_script("return performance.getEntriesByType('resource')") == []


def test_the_page_sorts_filters_and_draws(chromium):
    for name, score, gigaflops, speed in (("small", 40, 90, 9), ("poor", 39, 200, 50), ("large", 48, 1000, 20)):
        for seed in (0, 1):
            record(f"{name}{seed}", name, score, seed, cost=cost(gigaflops, speed))
    record("elsewhere", "elsewhere", 30, cost=cost(300, 999, "a faster GPU"))
    leaderboard()
    page = Page(chromium)
    assert page.backbones() == ["large", "small", "poor", "elsewhere"]
    page.expect_trace("cost", 0, "x", [90, 1000])  # the Pareto front
    page.expect_trace("curves", 1, "y", [2, 1.5])
    page.expect_trace("classes", 0, "y", [8, 0])
    page.click("figure", "Speed")
    page.expect_trace("cost", 0, "x", [50, 20, 9])
    page.expect_trace("cost", 0, "y", [39, 48, 48])

    page.click("thead", "FLOPs (G)")
    assert page.backbones() == ["large", "elsewhere", "poor", "small"]
    page.click("thead", "Train img/s"), page.click("thead", "Train img/s")
    assert page.backbones() == ["small", "large", "poor", "elsewhere"]
    chromium.find_element("id", "filter").send_keys("ade20k SMA")
    assert page.backbones() == ["small"]
    page.expect_trace("cost", 1, "y", [40])
    page.assert_clean()


def test_names_stay_text_in_the_page(chromium):
    write_hostile_runs()
    leaderboard()
    page = Page(chromium)
    chromium.execute_script("document.querySelector('#table-1 .charts').scrollIntoView()")
    page.expect_trace("classes", 0, "y", [1] * len(HOSTILE))
    assert page.backbones() == page.read("select:first-of-type option") == HOSTILE
    for selector in (".classes .xtick", ".curves .legendtext"):
        page.expect(selector, lambda texts: texts == HOSTILE)
    page.expect(".cost .legendtext", lambda texts: set(texts) == {*HOSTILE, "Pareto front"})
    assert chromium.execute_script("return [window.ran, document.images.length]") == [None, 0]
    page.assert_clean()
