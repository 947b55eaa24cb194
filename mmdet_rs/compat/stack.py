"""Which OpenMMLab stack is installed, and the one command that mends each usual breakage. Nothing here imports it."""

import ctypes.util
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from importlib.util import find_spec

from ..common.errors import UserError

# By import name: what the ``openmmlab`` extra installs, and every distribution that may provide that name.
DEFAULT = {
    "torch": "torch>=2.1",
    "mmengine": "mmengine==0.10.7",
    "mmcv": "mmcv-lite==2.1.0",
    "mmdet": "mmdet==3.3.0",
    "mmrotate": "onedl-mmrotate>=1.2",
}
PROVIDERS = {
    "mmengine": ("mmengine", "mmengine-lite", "onedl-mmengine"),
    "mmcv": ("mmcv", "mmcv-lite", "mmcv-full", "onedl-mmcv"),
    "mmdet": ("mmdet", "onedl-mmdetection"),
    "mmrotate": ("mmrotate", "onedl-mmrotate"),
}


class StackError(UserError, ImportError):
    """A missing or broken package, with the command that mends it."""


def version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def providers(module: str) -> list[str]:
    """The installed distributions that claim an import name."""
    return [name for name in PROVIDERS[module] if version(name)]


def stack_name() -> str:
    """``Default``, ``Compiled``, ``OneDL`` or ``none``."""
    if not providers("mmdet") or not providers("mmcv"):
        return "none"
    return "OneDL" if version("onedl-mmdetection") else "Default" if version("mmcv-lite") else "Compiled"


def conflicts() -> list[str]:
    """Faults that the list of installed packages shows by itself, each with its fix."""
    found = []
    for module in PROVIDERS:
        if len(names := providers(module)) > 1:
            found.append(f"{' and '.join(names)} overwrite each other's files; run: {_replace(module)}")
    if not found and not version("onedl-mmdetection"):
        for module, low, high in ("mmengine", (0, 10), (1, 0)), ("mmcv", (2, 0), (2, 2)), ("mmdet", (3, 3), (3, 4)):
            for name in providers(module):
                if not low <= _release(name) < high:
                    found.append(f"{name} {version(name)} does not work with mmdet 3.3; run: {_replace(module)}")
    return found


def diagnose(error: BaseException) -> str | None:
    """The cause and fix of an error raised while importing the stack; None if it is no known breakage."""
    text = str(error)
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    if missing in ("onnx", "onnxruntime"):
        return f"{missing} is not installed; run: {_add(*dict.fromkeys([missing, 'onnxruntime']))}"
    if missing in ("timm", "torchvision"):  # The newest torchvision would bring the newest torch with it.
        return f"{missing} is not installed; run: {_add(missing, 'torch==' + str(version('torch')))}"
    if missing in (*DEFAULT, "cv2"):
        return _complete(missing)
    if missing == "pkg_resources":
        return f"this stack needs pkg_resources, which new setuptools lacks; run: {_add('setuptools<80')}"
    if isinstance(error, ImportError) and re.match(r"lib(GL|glib|gthread|xcb|SM|X)\S*\.so", text):
        return f"OpenCV needs {text.partition(':')[0]}, which this machine lacks; run: {_headless()}"
    if re.search("Numpy is not available|_ARRAY_API not found|numpy.core.multiarray failed", text):
        pins = "numpy<2", *(f"{name}<4.12" for name in ("opencv-python", "opencv-python-headless") if version(name))
        return (
            f"a package here was built for NumPy 1, and this is NumPy {version('numpy')}; run: {_pip('install', *pins)}"
        )
    if re.search("torchvision::|torchvision.* (different|compiled)", text):
        fix = _pip("uninstall", "torchvision")
        return f"torchvision {version('torchvision')} was built for another torch; match them, or run: {fix}"
    if isinstance(error, ImportError) and error.name == "_ext" and "mmcv" in (error.path or ""):
        return f"mmcv's operators were built for another torch or CUDA; run: {_replace('mmcv')}"
    if isinstance(error, AssertionError) and "is used but incompatible" in text:
        fix = f"mmrotate {version('mmrotate')} refuses this stack; run: {_replace('mmrotate')}"
        return next(iter(conflicts()), fix if version("mmrotate") else None)
    return next(iter(conflicts()), None) if isinstance(error, ImportError) else None


@contextmanager
def explained() -> Iterator[None]:
    """Turn a known breakage inside the block into a ``StackError``."""
    try:
        yield
    except StackError:
        raise
    except (ImportError, AssertionError, RuntimeError) as error:
        if message := diagnose(error):
            raise StackError(message) from None
        raise


def _complete(missing: str) -> str:
    """Add whatever the stack lacks, and nothing that it has."""
    absent = [module for module in DEFAULT if not find_spec(module)]
    if missing == "cv2" and not set(absent) - {"mmrotate"}:
        return f"OpenCV is not installed; run: {_add('opencv-python-headless')}"
    command = _add(*map(_requirement, absent or [missing]))
    if sys.platform == "linux" and not find_spec("cv2") and not ctypes.util.find_library("GL"):
        command += f" && {_headless()}"
    return f"{missing} is not installed; add the OpenMMLab stack with: {command}"


def _requirement(module: str) -> str:
    """The distribution of ``module`` that suits the rest of the stack."""
    onedl = module in PROVIDERS and version("onedl-mmdetection")
    return PROVIDERS[module][-1] if onedl else DEFAULT[module]


def _replace(module: str) -> str:
    return f"{_pip('uninstall', *providers(module))} && {_add(_requirement(module))}"


def _headless() -> str:
    """Overwrites the files of ``opencv-python`` and leaves it listed, so that pip never puts it back for mmcv."""
    same = f"=={release}" if (release := version("opencv-python")) else ""
    return _pip("install", "--force-reinstall", "--no-deps", f"opencv-python-headless{same}")


def _add(*requirements: str) -> str:
    """A torch built for NumPy 1 breaks if a new package brings NumPy 2."""
    keep = ["numpy<2"] if version("torch") and _release("numpy") < (2, 0) else []
    # onedl-mmcv must compile afresh, against the torch that is here.
    flags = ["--no-build-isolation", "--no-cache-dir"] if "onedl-mmcv" in requirements else []
    return _pip("install", *flags, *requirements, *keep)


def _pip(action: str, *arguments: str) -> str:
    """A shell command for this very environment. Those that uv makes have no pip."""
    if find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", action, *["-y"] * (action == "uninstall"), *arguments])
    return shlex.join(["uv", "pip", action, "--python", sys.executable, *arguments])


def _release(distribution: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version(distribution) or "")[:2]))
