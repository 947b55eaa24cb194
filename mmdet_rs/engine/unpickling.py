"""Reading torch's pickles without importing or calling what they name."""

import pickle
import tarfile
import types
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch

_BUILDERS = {
    ("collections", "OrderedDict"): OrderedDict,
    ("torch", "Size"): torch.Size,
    ("torch._utils", "_rebuild_tensor_v2"): torch._utils._rebuild_tensor_v2,
    ("torch._utils", "_rebuild_parameter"): lambda data, *_: data,
}


class Skipped(dict):
    """Stands in for any other object, such as the log buffers in mmengine's checkpoints."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass

    def extend(self, items: Any) -> None:
        pass


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _BUILDERS.get((module, name), Skipped)


def load_tensors(path: str | Path) -> Any:
    """``torch.load`` that builds only tensors, containers and scalars, on every version of torch.

    ``weights_only=True`` would refuse each checkpoint that mmengine has written, and had holes before torch 2.6.
    """
    with open(path, "rb") as file:
        zipped = file.read(4) == b"PK\x03\x04"  # torch's own test
    if zipped:
        with zipfile.ZipFile(path) as archive:
            # torch hands such an archive to TorchScript, which is code.
            if any(name.endswith("constants.pkl") for name in archive.namelist()):
                raise pickle.UnpicklingError("a TorchScript archive")
    elif tarfile.is_tarfile(path):  # torch would unpack it.
        raise pickle.UnpicklingError("a tar archive")
    module = types.ModuleType("restricted_pickle")
    vars(module).update(Unpickler=_Unpickler, load=lambda file, **options: _Unpickler(file, **options).load())
    with open(path, "rb") as file:
        return torch.load(file, map_location="cpu", pickle_module=module, weights_only=False)
