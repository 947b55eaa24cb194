"""Each usual breakage of the stack gets the command that mends it."""

import importlib.util
import shlex
import sys
from importlib.machinery import EXTENSION_SUFFIXES

import pytest
from typer.testing import CliRunner

from mmdet_rs.cli.main import app
from mmdet_rs.compat import stack
from mmdet_rs.compat.tools import shipped_path

DEFAULT = {"torch": "2.13.0", "numpy": "2.4.0", "mmengine": "0.10.7", "mmcv-lite": "2.1.0", "mmdet": "3.3.0"}
COMPILED = {"torch": "2.1.2", "numpy": "1.26.4", "mmengine": "0.10.7", "mmcv": "2.1.0", "mmdet": "3.3.0"}
ONEDL = {"torch": "2.9.1", "numpy": "2.4.0", "onedl-mmcv": "2.3.0", "onedl-mmdetection": "3.4.0"}
MODULES = "pip", "cv2", *stack.DEFAULT


@pytest.fixture
def machine(monkeypatch):
    """Pretend that these distributions are installed, and that all modules but ``without`` are."""

    def pretend(distributions, without=()):
        monkeypatch.setattr(stack, "version", distributions.get)
        monkeypatch.setattr(stack, "find_spec", lambda name: name in MODULES and name not in without)

    return pretend


def fix(message):
    """A message's commands, without this interpreter's ``-m pip``."""
    assert "\n" not in message
    return message.rpartition(": ")[2].replace(shlex.join([sys.executable, "-m", "pip"]) + " ", "")


def missing(name):
    return ModuleNotFoundError(f"No module named {name!r}", name=name)


@pytest.mark.parametrize(
    ("name", "installed"), [("Default", DEFAULT), ("Compiled", COMPILED), ("OneDL", ONEDL), ("none", {})]
)
def test_sound_stacks_are_named_and_have_no_conflicts(machine, name, installed):
    machine(installed)
    assert (stack.stack_name(), stack.conflicts()) == (name, [])


@pytest.mark.parametrize(
    ("installed", "command"),
    [
        (DEFAULT | {"mmcv": "2.1.0"}, "uninstall -y mmcv mmcv-lite && install mmcv-lite==2.1.0"),
        (DEFAULT | {"mmcv-lite": "2.2.0"}, "uninstall -y mmcv-lite && install mmcv-lite==2.1.0"),
        (COMPILED | {"mmdet": "2.28.2"}, "uninstall -y mmdet && install mmdet==3.3.0 'numpy<2'"),
        (
            ONEDL | {"mmcv-lite": "2.1.0"},
            "uninstall -y mmcv-lite onedl-mmcv && install --no-build-isolation --no-cache-dir onedl-mmcv",
        ),
        (ONEDL | {"mmdet": "3.3.0"}, "uninstall -y mmdet onedl-mmdetection && install onedl-mmdetection"),
    ],
)
def test_clashing_or_wrong_versions_are_replaced_within_their_stack(machine, installed, command):
    machine(installed)
    assert [fix(problem) for problem in stack.conflicts()] == [command]


@pytest.mark.parametrize(
    ("installed", "error", "command"),
    [
        (DEFAULT, missing("pkg_resources"), "install 'setuptools<80'"),
        (DEFAULT, missing("onnx"), "install onnx onnxruntime"),
        (DEFAULT, missing("timm"), "install timm torch==2.13.0"),
        (DEFAULT, missing("torchvision"), "install torchvision torch==2.13.0"),
        (
            DEFAULT | {"opencv-python": "4.12.0.88"},
            ImportError("libGL.so.1: cannot open shared object file: No such file or directory"),
            "install --force-reinstall --no-deps opencv-python-headless==4.12.0.88",
        ),
        (COMPILED | {"numpy": "2.2.6"}, RuntimeError("Numpy is not available"), "install 'numpy<2'"),
        (DEFAULT, RuntimeError("operator torchvision::nms does not exist"), "uninstall -y torchvision"),
        (
            DEFAULT | {"mmrotate": "1.0.0rc1"},
            AssertionError("MMDetection 3.3.0 is used but incompatible. Please install mmdet>=3.0.0rc6, <3.2.0."),
            "uninstall -y mmrotate && install 'onedl-mmrotate>=1.2'",
        ),
    ],
)
def test_a_known_error_becomes_one_line_with_its_fix(machine, installed, error, command):
    machine(installed)
    with pytest.raises(stack.StackError) as caught, stack.explained():
        raise error
    assert fix(str(caught.value)) == command


def test_operators_that_do_not_load_are_replaced_by_the_lite_build(machine, tmp_path):
    machine(COMPILED)
    library = tmp_path / "mmcv" / f"_ext{EXTENSION_SUFFIXES[0]}"
    library.parent.mkdir()
    library.write_bytes(b"built for another torch")
    with pytest.raises(ImportError) as caught:
        importlib.util.module_from_spec(importlib.util.spec_from_file_location("mmcv._ext", library))
    assert fix(stack.diagnose(caught.value)) == "uninstall -y mmcv && install mmcv-lite==2.1.0 'numpy<2'"


@pytest.mark.parametrize("has_gl", [True, False])
def test_with_no_stack_one_command_adds_all_of_it_but_the_users_torch(machine, monkeypatch, has_gl):
    machine({"torch": "2.5.1", "numpy": "2.1.0"}, without=("cv2", "mmengine", "mmcv", "mmdet", "mmrotate"))
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr("ctypes.util.find_library", lambda name: has_gl)
    expected = "install mmengine==0.10.7 mmcv-lite==2.1.0 mmdet==3.3.0 'onedl-mmrotate>=1.2'"
    expected += "" if has_gl else " && install --force-reinstall --no-deps opencv-python-headless"
    assert fix(stack.diagnose(missing("cv2"))) == expected


def test_an_environment_without_pip_gets_uvs_command(machine):
    machine(DEFAULT, without=("pip",))
    assert fix(stack.diagnose(missing("onnxruntime"))).startswith("uv pip install --python ")


def test_other_errors_pass_unchanged(machine):
    machine(DEFAULT)
    with pytest.raises(RuntimeError, match="shapes differ"), stack.explained():
        raise RuntimeError("shapes differ")


def test_a_config_of_a_missing_package_names_its_install(monkeypatch):
    monkeypatch.setattr("mmdet_rs.compat.tools.find_spec", lambda name: None)
    with pytest.raises(stack.StackError, match=r"mmrotate is not installed.*onedl-mmrotate"):
        shipped_path("mmrotate", "configs")


def test_doctor_passes_this_stack():
    result = CliRunner().invoke(app, ["doctor"])
    assert result.exit_code == 0 and "No problems found" in result.stdout
    assert all(fact in result.stdout for fact in ("torch", "device", "operator backend"))


def test_doctor_reports_a_breakage_once_and_fails(monkeypatch, tmp_path):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cv2", raising=False)
    result = CliRunner().invoke(app, ["doctor"])
    assert result.exit_code == 1 and result.stdout.count("problem:") == 1
    assert "OpenCV needs libGL.so.1" in result.stdout and "opencv-python-headless" in result.stdout
