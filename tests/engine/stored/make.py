"""Write this folder's files for a new weights format: ``python -m tests.engine.stored.make``.

Those of released formats are never written again.
"""

import shutil
import tempfile
from pathlib import Path

from mmdet_rs.apis.train import train
from mmdet_rs.engine.weights import FORMAT
from tests.helpers import NARROW, draw_dataset

if __name__ == "__main__":
    for family, oriented in ("dcn-yolo", False), ("mwdpnet", True):
        target = Path(__file__).with_name(f"format-{FORMAT}-{family}.pth")
        if not target.exists():
            with tempfile.TemporaryDirectory() as folder:
                data, model = draw_dataset(Path(folder, "data"), 40, oriented=oriented), f"{family}-n"
                options = {**NARROW[model], "optim_wrapper.optimizer.lr": 0.02}
                run = train(model, data, out=Path(folder, "run"), oriented=oriented, epochs=15, cfg_options=options)
                shutil.copy(run / "best.pth", target)
