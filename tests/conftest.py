from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import mmdet_rs  # noqa: F401  (must come before any import of mmdet)
from tests.helpers import QUICK, draw_dataset

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data beside the checkout; tests that use it are skipped without it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs ../shared/data")
    return folder


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """``tiny_run(model, oriented)`` is the folder of a two-step run, made once. Its data is in ``../data``."""

    @cache
    def make(model, oriented):
        from mmdet_rs.apis.train import train

        folder = tmp_path_factory.mktemp("tiny")
        data = draw_dataset(folder / "data", oriented=oriented)
        return train(model, data, out=folder / "run", oriented=oriented, epochs=1, batch=4, cfg_options=QUICK)

    return lambda model="dcn-yolo-n", oriented=False: make(model, oriented)
