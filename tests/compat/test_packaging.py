"""What a wheel holds and asks for."""

import os
import shutil
import subprocess
import sys
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from mmdet_rs.compat import stack

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """A wheel built from the source distribution, as ``python -m build`` does it, and unpacked."""
    folder = tmp_path_factory.mktemp("wheel")
    for name in "mmdet_rs", "configs":
        shutil.copytree(ROOT / name, folder / "source" / name, ignore=shutil.ignore_patterns("__pycache__"))
    for file in filter(Path.is_file, ROOT.iterdir()):
        shutil.copy(file, folder / "source")

    def build(kind, source):
        code = f"from setuptools.build_meta import build_{kind}; build_{kind}({str(folder)!r})"
        subprocess.run([sys.executable, "-c", code], cwd=source, check=True)

    build("sdist", folder / "source")
    shutil.unpack_archive(next(folder.glob("*.tar.gz")), folder / "sdist")
    build("wheel", next((folder / "sdist").iterdir()))
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def files(folder):
    return {
        path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts
    }


def test_the_wheel_holds_the_whole_package_and_every_config(wheel):
    expected = files(ROOT / "mmdet_rs") | {"configs" / name for name in files(ROOT / "configs")}
    assert files(wheel / "mmdet_rs") == expected and Path("py.typed") in expected


def test_a_plain_install_asks_for_no_part_of_a_stack(wheel):
    lines = message_from_bytes(next(wheel.glob("*.dist-info/METADATA")).read_bytes()).get_all("Requires-Dist")
    needs = [Requirement(line) for line in lines]
    plain = [need for need in needs if not need.marker]
    assert plain and not [need for need in plain if any(part in need.name for part in ("mm", "torch", "opencv"))]
    extra = {f"{n.name}{n.specifier}" for n in needs if n.marker and n.marker.evaluate({"extra": "openmmlab"})}
    assert extra == set(stack.DEFAULT.values())  # What doctor advises is what the extra installs.


def test_an_outside_config_inherits_the_installed_ones(wheel, tmp_path):
    (tmp_path / "mine.py").write_text("_base_ = [__import__('mmdet_rs').config_path('plugins/retinanet_r50_span.py')]")
    # In this order, as in tools/train.py, the components register only when they are first looked up.
    code = "import mmdet_rs, mmengine; c = mmengine.Config.fromfile('mine.py')"
    code += "; print(c.model.neck.type, mmengine.RUNNERS.get(c.runner_type).__name__, mmdet_rs.config_path(''))"
    env = {**os.environ, "PYTHONPATH": str(wheel)}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=env, text=True)
    assert printed.splitlines()[-1] == f"SPAN RSRunner {wheel / 'mmdet_rs' / 'configs'}"


def test_torchvision_imports_whether_or_not_its_operators_load():
    if not stack.version("torchvision"):
        pytest.skip("needs torchvision")
    import torch
    from torchvision.ops import box_area

    assert box_area(torch.tensor([[0, 0, 2, 3]])).tolist() == [6]
