"""examples/resnet18 against NumPy, with the checkpoint and with a narrow one of random weights."""

import numpy as np
import pytest
import resnet_truth
from PIL import Image
from workloads import error

from examples.resnet18 import classify

CONFIG = {"input_size": [3, 32, 32], "crop_pct": 0.8, "interpolation": "bicubic"}
CONFIG |= {"mean": [0.5, 0.25, 0], "std": [0.5, 0.25, 1]}


def narrow_checkpoint():
    rng, tensors, channels = np.random.default_rng(0), {}, 3
    for conv, norm in classify.convolutions():
        width = 4 if conv == "conv1" else 4 + int(conv[5])
        width -= conv.startswith("layer1")
        size = 7 if conv == "conv1" else 1 if "downsample" in conv else 3
        shape = width, channels, size, size
        tensors[f"{conv}.weight"] = rng.standard_normal(shape) / np.sqrt(channels * size**2)
        for part, low in ("weight", 0.5), ("running_var", 0.5), ("bias", 0), ("running_mean", -0.5):
            tensors[f"{norm}.{part}"] = low + rng.random(width)
        channels = channels if "downsample" in conv else width
    tensors |= {"fc.weight": rng.standard_normal((10, channels)), "fc.bias": rng.random(10)}
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


def test_the_program_is_the_checkpoints_network():
    tensors = narrow_checkpoint()
    images = np.random.default_rng(1).standard_normal((2, 3, 40, 33), np.float32)
    truth = resnet_truth.logits(tensors, images).astype(np.float32)
    assert error(classify.network(tensors).interpret(images), truth) < 1e-5


def test_a_photograph_is_turned_upright_cropped_and_normalised(tmp_path):
    pixels = np.zeros((40, 80, 3), np.uint8)
    pixels[:, 40:] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # A viewer turns it clockwise, which puts the white half at the bottom.
    Image.fromarray(pixels).save(tmp_path / "turned.png", exif=exif)
    image = classify.prepared(classify.opened(tmp_path / "turned.png"), CONFIG)
    assert image.shape == (1, 3, 32, 32)
    assert (image[0, :, :16].T == [-1, -1, 0]).all()
    assert (image[0, :, 16:].T == [1, 3, 1]).all()


def test_sixteen_bits_of_grey(tmp_path):
    Image.fromarray(np.full((4, 4), 0x8000, np.uint16)).save(tmp_path / "grey.png")
    assert classify.opened(tmp_path / "grey.png").getpixel((0, 0)) == (128, 128, 128)


def test_a_file_that_is_no_photograph():
    with pytest.raises(SystemExit, match="cannot identify image file"):
        classify.main([__file__])


@pytest.mark.slow
def test_the_photograph_has_one_class_in_both_formats(capsys):
    floats, integers = classify.main([])
    tensors, config, labels = classify.download()
    truth = resnet_truth.logits(tensors, classify.prepared(classify.sample_photograph(), config))[0]
    assert error(floats, truth.astype(np.float32)) < 1e-4
    assert labels[floats.argmax()] == labels[integers.argmax()] == "espresso"

    rows = [line.split() for line in capsys.readouterr().out.split("\nlayer ")[1].splitlines()[1:]]
    work = {row[0]: int(row[3].replace(",", "")) for row in rows}
    names = {conv.replace(".", "_").removesuffix("_0") for conv, _ in classify.convolutions()}
    assert set(work) == {*names, "maxpool", "global_pool", "fc"}
    assert work["conv1"] == 112 * 112 * 64 * 3 * 7 * 7
    assert sum(work.values()) == pytest.approx(1.8e9, rel=0.02)  # The model card's figure.
