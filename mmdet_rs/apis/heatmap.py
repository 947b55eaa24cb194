"""Feature heat maps, as both papers show them."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ..common.console import progress_bar, say
from ..common.errors import UserError
from ..visualization.drawing import read_rgb, save_picture
from .detector import Detector, Source
from .detector.output import PICTURE_SUFFIXES, check_not_input
from .detector.plan import Options, Plan, Planner
from .detector.reading import RowReader
from .detector.scan import padded


def heatmap(
    weights: str | Path | Detector,
    image: Source,
    out: str | Path | None = None,
    *,
    level: int = 0,
    max_side: int = 4096,
    config: str | Path | None = None,
    device: str | None = None,
    **options: Any,
) -> np.ndarray:
    """Blend the mean absolute activation of one of the neck's maps, from blue to red, with the image.

    The image is looked at as in prediction, so a scene of any size works.

    Args:
        out: A ``.png`` or ``.jpg`` file to write.
        level: Which map, counted from 0, the finest.
        max_side: A larger image is shrunk to this.
        **options: Any of :class:`~mmdet_rs.apis.detector.Options`.

    Returns:
        The picture, in RGB.
    """
    if out is not None:
        if Path(out).suffix.lower() not in PICTURE_SUFFIXES or Path(out).is_dir():
            raise UserError(f"{out}: not the name of a picture; end it in .png or .jpg")
        check_not_input(Path(out), [image] if isinstance(image, str | Path) else [])
    detector = weights if isinstance(weights, Detector) else Detector(weights, config, device)
    plan = Planner(detector.network, Options(**options)).plan("", image)
    if plan.note:
        say(f"{plan.raster.name}: {plan.note}")
    full = np.array([plan.raster.width, plan.raster.height])
    width, height = np.ceil(full * min(1, max_side / full.max())).astype(int).tolist()
    with plan.raster:
        heat = _heat(detector, plan, level, (width, height))
        picture = read_rgb(plan.raster, detector.card.scaling, size=(width, height)).copy()
    seen = np.isfinite(heat)
    if seen.any():
        low, high = heat[seen].min(), heat[seen].max()
        # Rounding in the blend must not be stretched into a pattern.
        gain = 255 / (high - low) if high - low > 1e-5 * high else 0
        shades = (np.where(seen, heat - low, 0) * gain).round().astype(np.uint8)
        colours = cv2.cvtColor(cv2.applyColorMap(shades, cv2.COLORMAP_JET), cv2.COLOR_BGR2RGB)
        np.copyto(picture, cv2.addWeighted(picture, 0.5, colours, 0.5, 0), where=seen[..., None])
    if out is not None:
        save_picture(picture, out)
    return picture


def _heat(detector: Detector, plan: Plan, level: int, size: tuple[int, int]) -> np.ndarray:
    """The activation over a whole scene at ``size``, with windows faded into each other; NaN on nodata."""
    network, reader = detector.network, RowReader(plan.raster)
    total, weight = np.zeros((2, *size[::-1]), np.float32)
    zoom = np.divide(size, (plan.raster.width, plan.raster.height))
    with progress_bar(disable=len(plan.rows) < 3) as bar:
        for row in bar.track(plan.rows, description="Looking"):
            for window, (pixels, valid) in reader.read(row):
                x1, y1, x2, y2 = (np.tile(zoom, 2) * window.bounds).round().astype(int).tolist()
                if x1 == x2 or y1 == y2 or (valid is not None and not valid.any()):
                    continue
                image = padded([network.card.scaling.apply(pixels, valid)], network.multiple)[0]
                heat = network.activation(image, level)[: pixels.shape[0], : pixels.shape[1]]
                # A window's borders light up from the network's padding, so they count least.
                fade = np.outer(*(np.bartlett(side + 2)[1:-1] ** 2 for side in heat.shape)).astype(np.float32)
                fade *= 1 if valid is None else valid
                method = cv2.INTER_AREA if x2 - x1 < heat.shape[1] else cv2.INTER_LINEAR
                for canvas, values in (total, heat * fade), (weight, fade):
                    canvas[y1:y2, x1:x2] += cv2.resize(values, (x2 - x1, y2 - y1), interpolation=method)
    return np.divide(total, weight, out=np.full_like(total, np.nan), where=weight > 0)
