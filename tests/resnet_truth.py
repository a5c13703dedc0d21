"""ResNet-18 in NumPy and Float64, read straight from a checkpoint's names."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def windows(images, size, stride, fill):
    margins = [(0, 0)] * 2 + [(size // 2, size // 2)] * 2
    padded = np.pad(images, margins, constant_values=fill)
    return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]


def logits(tensors, images):
    def normalised(conv, norm, x, stride):
        filters = tensors[f"{conv}.weight"]
        patches = windows(x, filters.shape[-1], stride, 0)
        x = np.einsum("ncyxij,ocij->noyx", patches, filters, optimize=True)
        scale, bias, mean, variance = (
            tensors[f"{norm}.{part}"][:, None, None]
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        return (x - mean) / np.sqrt(variance + 1e-5) * scale + bias

    x = normalised("conv1", "bn1", images.astype(np.float64), 2).clip(0)
    x = windows(x, 3, 2, -np.inf).max((4, 5))
    for block in (f"layer{stage}.{k}" for stage in range(1, 5) for k in range(2)):
        shortcut, stride = x, 1
        if f"{block}.downsample.0.weight" in tensors:
            stride = 2
            shortcut = normalised(f"{block}.downsample.0", f"{block}.downsample.1", x, stride)
        x = normalised(f"{block}.conv1", f"{block}.bn1", x, stride).clip(0)
        x = (normalised(f"{block}.conv2", f"{block}.bn2", x, 1) + shortcut).clip(0)
    return x.mean((2, 3)) @ tensors["fc.weight"].T + tensors["fc.bias"]
