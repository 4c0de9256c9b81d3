"""Every kind of page in a real browser. To cover another, add a function to `PAGES`."""

import shutil
from functools import partial

import numpy as np
import pytest

import treatwise as tw
from treatwise.studies.experiments import STUDIES

LABELS = ["<script>alert(1)</script>", "$x_$"]

# Text that leaves its figure, or that runs into other text there.
MISPLACED_TEXT = """() => [...document.querySelectorAll("svg")].flatMap(svg => {
  const frame = svg.getBoundingClientRect();
  const texts = [...svg.querySelectorAll("text")]
    .map(t => [t.textContent, t.getBoundingClientRect()]);
  const shared = (a, b, low, high) => Math.min(a[high], b[high]) - Math.max(a[low], b[low]);
  return texts.filter(([, box], i) =>
    shared(box, frame, "left", "right") < box.width - 2 ||
    shared(box, frame, "top", "bottom") < box.height - 3 ||
    texts.slice(0, i).some(([, other]) =>
      shared(box, other, "left", "right") > 2 && shared(box, other, "top", "bottom") > 4)
  ).map(([text]) => svg.getAttribute("aria-label") + ": " + text);
})"""


def analysis(fixture, folder):
    return fixture("awkward").save(folder)


def patient(fixture, folder):
    results = fixture("awkward")
    return tw.outlook(results, results.cohort[0]).save(folder / "patient.html")


def comparison(fixture, folder):
    return tw.compare(fixture("awkward_study"), classes=[1, 2], quiet=True).save(folder)


def subtypes(fixture, folder):
    visits = tw.simulate_trajectories()
    visits = visits.assign(site=np.where(visits["shape"] == 1, *LABELS))
    visits = visits.rename(columns=dict(zip(["mood", "ideation"], LABELS, strict=True)))
    found = tw.subtypes(visits, patient="patient", time="day", step=14, score=LABELS, group="site")
    found.save(folder)
    return folder / "report.html"


def experiment(name, fixture, folder):
    tw.experiment(name, folder, quick=True)
    return folder / "report.html"


PAGES = [analysis, patient, comparison, subtypes]
PAGES += [pytest.param(partial(experiment, name), id=name) for name in STUDIES]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.mark.parametrize("make", PAGES)
def test_a_page_works_offline_on_a_phone_and_shows_labels_as_typed(
    make, browser, request, tmp_path
):
    path = make(request.getfixturevalue, tmp_path / "out")
    page = browser.new_page(viewport={"width": 400, "height": 800}, offline=True)
    requests, complaints = [], []
    page.on("request", lambda sent: requests.append(sent.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.goto(path.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")

    assert complaints == []
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert page.locator("script, img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert path.stat().st_size < 5e6
    in_figures = "".join(page.locator("svg text").all_text_contents())
    in_tables = "".join(page.locator("table").all_text_contents())
    # An experiment shows no label of the user's.
    for label in () if isinstance(make, partial) else LABELS:
        # The figures of a comparison name models, never treatments.
        assert label in in_figures or make is comparison
        assert label in in_tables
    page.set_viewport_size({"width": 1100, "height": 800})
    assert page.evaluate(MISPLACED_TEXT) == []
    page.close()
