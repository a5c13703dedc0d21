"""Video files, through PyAV."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lift.atomic import replacing
from lift.ir.errors import InputError, LiftError, LiftWarning

Pixels = NDArray[np.uint8]

WRITTEN = {
    ".mp4": ("mp4", "libx264"),
    ".mov": ("mov", "libx264"),
    ".webm": ("webm", "libvpx-vp9"),
    ".mkv": ("matroska", "ffv1"),
    ".avi": ("avi", "ffv1"),
}
"""The container and the codec for each suffix. FFV1 loses nothing."""
READ = (*WRITTEN, ".m4v", ".mpg", ".mpeg", ".mts", ".ogv", ".wmv", ".flv", ".y4m", ".gif")
_USUAL_RATE = Fraction(25)


def library() -> Any:
    try:
        import av
    except ImportError:
        hint = 'Install the extra video: pip install ".[video]" in a clone of Lift.'
        raise LiftError("a video file needs PyAV, which is not installed", hint=hint) from None
    return av


def rate_of(path: Path) -> Fraction | None:
    with _opened(path) as track:
        rate: Fraction | None = track.average_rate or track.guessed_rate
        return rate


def read_video(path: Path) -> Iterator[Pixels]:
    """Each frame as a player shows it: `[H][W][3]`, upright."""
    with _opened(path) as track:
        count, promised = 0, track.frames
        for frame in track.container.decode(track):
            count += 1
            yield np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
    if count < promised:
        notice = f"{path} lists {promised} frames, but only {count} can be shown"
        warnings.warn(notice, LiftWarning, stacklevel=2)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    av = library()
    try:
        # As an open file with no protocols, so that a playlist in disguise reaches nothing else.
        with (
            path.open("rb") as file,
            av.open(file, options={"protocol_whitelist": "none"}) as container,
        ):
            if not container.streams.video:
                raise InputError(f"{path} has no video in it")
            yield container.streams.video[0]
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"can't read {path} as a video: {error.strerror or error}") from None


@contextmanager
def video_writer(path: Path, rate: Fraction | None) -> Iterator[Callable[[Pixels], None]]:
    """It takes `[H][W][3]` frames. The file appears only once it is complete."""
    av = library()
    kind, codec = WRITTEN[path.suffix.lower()]

    def write(pixels: Pixels) -> None:
        size = pixels.shape[:2]
        if not container.streams.video:
            new = container.add_stream(codec, rate=(rate or _USUAL_RATE).limit_denominator(1001))
            new.height, new.width = size
            # What every player takes has colour at half the resolution, and needs even sizes.
            lossy = "yuv444p" if size[0] % 2 or size[1] % 2 else "yuv420p"
            new.pix_fmt = "bgr0" if codec == "ffv1" else lossy
        track = container.streams.video[0]
        if size != (first := (track.height, track.width)):
            raise InputError(f"{path} has frames of shape {first}, and this one is {size}")
        container.mux(track.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))

    try:
        with replacing(path) as file, av.open(file, "w", format=kind) as container:
            yield write
            for track in container.streams.video:
                container.mux(track.encode())
    except av.FFmpegError as error:
        raise InputError(f"can't write {path}: {error.strerror or error}") from None
