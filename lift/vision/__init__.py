"""Image pyramids. The maths is in `lift/library/vision.lift`."""

from lift.vision.gradients import Level, hog, hog_pyramid
from lift.vision.images import resize

__all__ = ["Level", "hog", "hog_pyramid", "resize"]
