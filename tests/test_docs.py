"""Every Python block of the README and docs/ runs, and every link between those pages leads somewhere.

A page's blocks run in order, in one namespace. A block that starts with ``_base_`` is a config, whose model must
build. The working folder holds ``data/``, the run ``runs/train/``, its ``best.pth``, a MwdpNet ``mwdpnet.pth``,
``image.png``, and ``scene.tif`` in UTM.
"""

import re
import shutil
from pathlib import Path

import cv2
import pytest
import rasterio
import torch
from mmdet.registry import MODELS
from mmengine import Config, DefaultScope

from tests.helpers import write_image

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def text(page):
    return page.read_text(encoding="utf-8")


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", text(page), re.MULTILINE | re.DOTALL)


@pytest.fixture
def folder(tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_run().parent / "data", "data")
    shutil.copytree(tiny_run(), "runs/train")
    shutil.copy("runs/train/best.pth", "best.pth")
    shutil.copy(tiny_run("mwdpnet-n") / "best.pth", "mwdpnet.pth")
    shutil.copy("data/images/0.png", "image.png")
    place = rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 4_000_000)
    write_image("scene.tif", cv2.imread("image.png"), crs="EPSG:32633", transform=place)


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_python_blocks_run(folder, page):
    names = {}
    for number, block in enumerate(blocks(page), 1):
        if block.startswith("_base_"):
            Path("mine.py").write_text(block, encoding="utf-8")
            model = Config.fromfile("mine.py").model
            with DefaultScope.overwrite_default_scope("mmdet"), torch.device("meta"):
                MODELS.build(model)
        else:
            exec(compile(block, f"{page.name}, block {number}", "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!\w+://)([^)#\s]*)#?([^)\s]*)\)", text(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
