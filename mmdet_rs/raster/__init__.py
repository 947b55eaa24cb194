"""Images of any size and band count, read by window."""

from .find import IMAGE_SUFFIXES, find_images
from .reader import Raster, image_size
from .scaling import FILL, Scaling, fit_scaling

__all__ = ["FILL", "IMAGE_SUFFIXES", "Raster", "Scaling", "find_images", "fit_scaling", "image_size"]
