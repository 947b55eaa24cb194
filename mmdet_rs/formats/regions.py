"""Limiting a scene to the part that counts as labelled."""

from dataclasses import replace
from typing import Any

import numpy as np

from .records import Scene


def restrict(scene: Scene, region: Any) -> Scene:
    """Narrow a scene to a shapely region, in pixels.

    Objects outside it are left out. Those less than half inside become difficult: neither targets nor background.
    """
    import shapely

    region = region if scene.region is None else region.intersection(scene.region)
    if region.geom_type == "GeometryCollection":  # polygons that also touch along a line
        region = shapely.union_all([part for part in region.geoms if part.area > 0])
    shapely.prepare(region)
    outlines = shapely.convex_hull(shapely.polygons(scene.objects.corners))
    inside = shapely.contains(region, outlines).astype(np.float64)
    cut = shapely.intersects(region, outlines) & (inside == 0)
    inside[cut] = shapely.area(shapely.intersection(outlines[cut], region)) / shapely.area(outlines[cut]).clip(1e-12)
    objects = replace(scene.objects, difficult=scene.objects.difficult | (inside < 0.5))
    return replace(scene, objects=objects[inside > 0], region=region)
