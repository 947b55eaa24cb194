"""The report, as a browser shows it."""

import base64
import html
import io
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from mmdet_rs.apis.evaluate import evaluate
from mmdet_rs.formats import Collection, Scene, write
from tests.apis.prediction.scenes import paint, write_picture
from tests.evaluation.helpers import boxes, collection, lattice

CLASSES = "<b>car</b>", "=1+1", '"><img src=x>{{7*7}}[red]', "W" * 80
HISTORY = [
    {"epoch": 1, "loss": 3.0, "loss_cls": 2.0},
    {"epoch": 2, "loss": 2.0, "loss_cls": 1.5, "AP": 0.2, "AP50": 0.4},
]
WIDTHS = 340, 1280
# Runs in a page that holds the report in a frame of each width.
PROBE = """onload = () => document.body.textContent =
JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
  const texts = query => all(query).map(item => item.textContent.trim());
  return {
    width: page.documentElement.scrollWidth,
    spilling: all("p, li, dd, figcaption, th").filter(item => item.scrollWidth > item.clientWidth + 1).length,
    cards: texts(".cards b"), classes: texts("#classes tr th:first-child"), places: texts("#misses .quiet"),
    pictures: all("img").map(image => image.naturalWidth), crops: all(".crops figure").length,
    lines: all("#training polyline").map(line => line.points.length),
    charts: all(".chart svg").map(chart => chart.getBoundingClientRect().width),
    deadLinks: all("nav a").filter(link => !page.querySelector(link.hash)).length,
    fetching: all("script, [src]:not([src^='data:']), [href]:not([href^='#'], [href^='data:'])").length,
  };
}));"""


def report(folder, labels, found, **options):
    write(found, folder / "found.csv", scored=True)
    evaluate(folder / "found.csv", labels, out=folder, **options)
    return (folder / "report.html").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """Six images of four objects, one a class. The first class is never found, and each image has a false alarm."""
    folder, rows = tmp_path_factory.mktemp("report"), lattice(5) * 2 + 20
    path = write_picture(folder / "a.png", paint(60, 240, rows[:1], labels=0))
    names = [f"<i>{index}&amp;.png" for index in range(6)]
    labels = [Scene(name, boxes(rows[:4], [0, 1, 2, 3]), path, (60, 240)) for name in names]
    found = [Scene(name, boxes(rows[1:], [1, 2, 3, 0], 0.9)) for name in names]
    return report(folder, Collection(CLASSES, labels), Collection(CLASSES, found), history=HISTORY)


@pytest.fixture(scope="module")
def views(page, tmp_path_factory):
    browser = shutil.which("chromium") or pytest.skip("needs chromium")
    folder = tmp_path_factory.mktemp("browser")
    frames = "".join(f'<iframe width="{width}" srcdoc="{html.escape(page)}"></iframe>' for width in WIDTHS)
    (folder / "probe.html").write_text(f'<meta charset="utf-8"><script>{PROBE}</script>{frames}', encoding="utf-8")
    offline = "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"
    flags = "--headless", "--no-sandbox", "--disable-gpu", "--hide-scrollbars", f"--user-data-dir={folder}", *offline
    command = [browser, *flags, "--dump-dom", (folder / "probe.html").as_uri()]
    shown = subprocess.run(command, check=True, capture_output=True, encoding="utf-8", timeout=120).stdout
    return dict(zip(WIDTHS, json.loads(html.unescape(re.search("<body>(.*)</body>", shown)[1]))))


@pytest.mark.parametrize("width", WIDTHS)
def test_the_page_fits_and_shows_its_scores_charts_and_pictures_offline(views, width):
    view = views[width]
    assert (view["width"], view["spilling"], view["deadLinks"], view["fetching"]) == (width, 0, 0, 0)
    assert view["cards"] == ["75.0"] * 6
    assert view["lines"] == [2, 2, 1, 1]
    assert len(view["charts"]) == 9 and min(view["charts"]) > 120
    assert len(view["pictures"]) == view["crops"] == 12 and min(view["pictures"]) > 0


def test_g4_class_and_file_names_stay_text(views):
    assert views[1280]["classes"] == ["Class", *CLASSES]
    assert views[1280]["places"][0] == "<i>0&amp;.png at 30, 30"


def test_a_close_up_has_the_missed_object_under_its_outline(page):
    jpeg, frame, outline = re.search(
        r'base64,(.*?)".*?viewBox="(.*?)".*?focus" points="(.*?)"', page, re.DOTALL
    ).groups()
    rows, columns = np.nonzero(np.array(Image.open(io.BytesIO(base64.b64decode(jpeg))))[..., 0] > 150)
    corners = np.array(outline.split(), float).reshape(4, 2) - np.array(frame.split()[:2], float)
    assert [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] == pytest.approx(
        corners[[0, 2]].ravel(), abs=1
    )


@pytest.mark.parametrize("protocol", ["tiny", "dota"])
@pytest.mark.parametrize("objects, detections", [(0, 0), (0, 2), (2, 0), (2, 2), (70, 35)])
def test_empty_perfect_and_many_class_results_give_a_sound_page(tmp_path, protocol, objects, detections):
    classes = tuple(f"class {label}" for label in range(70))
    labels, found = (collection(boxes(lattice(n), np.arange(n), 0.9), classes=classes) for n in (objects, detections))
    page = report(tmp_path, labels, found, protocol=protocol)
    assert f"{min(objects, detections)} of {objects} labelled objects are found" in page
    assert not re.search(r"\b(nan|inf|None)\b", page)
    json.loads((tmp_path / "metrics.json").read_text(), parse_constant=pytest.fail)
