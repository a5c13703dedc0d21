"""Image pyramids. The maths is in `lift/library/vision.lift`."""

from lift.vision.dense import DenseNetwork, dense_network
from lift.vision.gradients import hog, hog_pyramid
from lift.vision.images import Level, resize
from lift.vision.regions import Crop, DensePyramid

__all__ = [
    "Crop",
    "DenseNetwork",
    "DensePyramid",
    "Level",
    "dense_network",
    "hog",
    "hog_pyramid",
    "resize",
]
