"""A check of the installed stack that works however broken the stack is."""

import platform
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from importlib.util import find_spec

from .. import __version__
from ..compat import stack

PACKAGES = (
    *("torch", "torchvision", "numpy", "numba", "opencv-python", "opencv-python-headless"),
    *(name for names in stack.PROVIDERS.values() for name in names),
    *("rasterio", "pyogrio", "shapely", "triton", "onnx", "onnxruntime", "timm"),
)
IMPORTS = "cv2", "torchvision", "mmengine.runner", "mmcv.ops", "mmdet.models", "mmrotate", "mmdet_rs.components"


@dataclass
class Health:
    """What is installed and chosen, and one line for each fault, with its fix."""

    facts: dict[str, str]
    problems: list[str] = field(default_factory=list)

    def attempt(self, name: str, check: Callable[[], object]) -> bool:
        """Run one check, and note why it fails."""
        try:
            check()
        except Exception as error:  # A broken binary package can raise anything.
            problem = stack.diagnose(error) or f"{name} fails with {type(error).__name__}: {error}"
            if problem not in self.problems:
                self.problems.append(problem)
            return False
        return True


def doctor() -> Health:
    """List versions, import the stack from the bottom up, and run the deformable convolution once."""
    facts = {"mmdet-rs": __version__, "Python": platform.python_version(), "stack": stack.stack_name()}
    facts |= {name: release for name in PACKAGES if (release := stack.version(name))}
    health = Health(facts, stack.conflicts())
    imports = [name for name in IMPORTS if name not in ("torchvision", "mmrotate") or find_spec(name)]
    # Each failure would fail all later checks too, in words that mislead.
    if health.attempt("torch", partial(_run_operator, facts)):
        all(health.attempt(name, partial(import_module, name)) for name in imports)
    return health


def _run_operator(facts: dict[str, str]) -> None:
    import torch

    from ..engine.precision import fast_dtype
    from ..ops import choose_backend, deform_conv2d

    torch.zeros(1).numpy()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    facts["device"] = (
        torch.cuda.get_device_name() if device.type == "cuda" else f"CPU, {torch.get_num_threads()} threads"
    )
    if device.type == "cpu" and shutil.which("nvidia-smi"):
        facts["device"] += " (an NVIDIA driver is installed, but this torch cannot use it)"
    facts["precision"] = str(fast_dtype(device)).removeprefix("torch.")
    facts["operator backend"] = choose_backend(device)
    ones = partial(torch.ones, device=device)
    result = deform_conv2d(
        ones(1, 8, 3, 3), 0 * ones(1, 18, 1, 1), ones(1, 9, 1, 1), ones(8, 8, 3, 3), None, 1, 0, 1, 1, 1
    )
    if not torch.allclose(result, 72 * ones(1)):
        raise RuntimeError(f"the {facts['operator backend']} backend gives wrong values")
