"""Dense features, against onnxruntime on crops and on each scale by itself."""

import functools
import itertools

import hog_truth
import networks
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from lift import LiftError, LiftWarning, vision
from lift.ir.compare import difference
from lift.nn.onnx import graph_of
from lift.vision import sheets
from lift.vision.fields import Field
from lift.vision.trunks import trunk_of

MEAN, DEVIATION = (120, 110, 100), (60, 50, 70)


class Net:
    """Each call adds a node. An array among its inputs is a weight."""

    def __init__(self, shape=(1, 3, 32, 32)):
        self.shape, self.nodes, self.weights = shape, [], []
        self.rng = np.random.default_rng(0)

    def __call__(self, operator, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.weight(np.asarray(x)) for x in inputs]
        output = f"{operator.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def weight(self, array):
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def random(self, *shape):
        return self.rng.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:]) ** 0.5)

    def conv(self, x, *shape, **attributes):
        return self("Conv", x, self.random(*shape), self.random(shape[0]), **attributes)

    def model(self, output=None, shape=None):
        image = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape or self.shape)
        name = output or self.nodes[-1].output[0]
        result = helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "net", [image], [result], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)

    def run(self, output, pixels):
        """[rows][columns][features] for [height][width][channels] of any size."""
        return networks.features(self.model(), output, pixels[None])[0]


def classifier():
    net = Net()
    x = net("Relu", net.conv("x", 4, 3, 5, 5, strides=[2, 2], pads=[2, 1, 1, 2]))
    x = net("MaxPool", net("LRN", x, size=3), kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
    x = net("Add", x, net.conv(x, 4, 4, 3, 3, dilations=[2, 1], pads=[2, 1, 2, 1]))
    x = net("Concat", x, net("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4), axis=1)
    x = net("AveragePool", x, kernel_shape=[8, 8])
    net("Gemm", net("Reshape", x, [1, 8]), net.random(8, 5))
    return net


def mobile():
    """With channels last, `SAME`, a shuffle whose shape is computed, and unequal strides."""
    net = Net((2, 17, 20, 3))
    x = net("Transpose", "x", perm=[0, 3, 1, 2])
    x = net.conv(x, 4, 3, 3, 3, strides=[2, 1], auto_pad="SAME_UPPER")
    groups = net("Reshape", x, [2, 2, 2, 9, 20])
    x = net("Reshape", net("Transpose", groups, perm=[0, 2, 1, 3, 4]), net("Shape", x))
    x = net("Mul", net("Pad", x, [0, 0, 1, 0, 0, 0, 0, 2]), net.random(4, 1, 1))
    net("GlobalAveragePool", net("Softmax", x, axis=1))
    return net


@functools.cache
def compiled():
    options = {"deviation": DEVIATION, "plane": (100, 120), "target": "c"}
    return vision.dense_network(classifier().model(), MEAN, **options)


def noise(*shape):
    return np.random.default_rng(sum(shape)).integers(0, 256, (*shape, 3), dtype=np.uint8)


def normalised(image, scale=1):
    shape = [max(int(n * scale + 0.5), 1) for n in image.shape[:2]]
    return (hog_truth.resize(image, *shape) - MEAN) / DEVIATION


def alone(pixels, margins):
    """Faded, on a wide ground of the mean."""
    fade = np.arange(1, 17) / 17
    down, across = (np.r_[fade, np.ones(n), fade[::-1]] for n in pixels.shape[:2])
    faded = np.pad(pixels, [(16, 16), (16, 16), (0, 0)], "edge") * np.outer(down, across)[..., None]
    return np.pad(faded, [*((n - 16, n) for n in margins), (0, 0)])


@pytest.mark.slow
def test_a_classifier_is_cut_before_its_last_pool():
    net = compiled()
    assert (net.layer, net.size, net.plane) == ("concat7", (32, 32), (100, 120))
    assert (net.stride, net.offset, net.field) == ((4, 4), (-14, -9), (33, 25))


@pytest.mark.parametrize("shape", [(75, 101), (1, 1), (9, 150)])
def test_each_scale_is_as_if_it_were_alone(shape):
    image, net = noise(*shape), classifier()
    levels = compiled().pyramid(image, interval=2, octaves=2).levels
    assert [each.scale for each in levels] == pytest.approx([2, 2**0.5, 1, 0.5**0.5])
    for level in levels:
        pixels, (rows, columns, _) = normalised(image, level.scale), level.features.shape
        truth = net.run("concat7", alone(pixels, (40, 40)))[10 : 10 + rows, 10 : 10 + columns]
        assert difference(level.features, truth) < 1e-4
        assert level.cell == 4
        if min(pixels.shape[:2]) > 8:
            assert level.features.shape == net.run("concat7", pixels).shape


def test_away_from_its_borders_a_crop_is_the_networks_result():
    net, image = classifier(), noise(130, 150)
    pyramid = compiled().pyramid(image, largest=1, interval=1, octaves=1)
    (crop,) = pyramid.crops([(40, 24, 130, 104)])
    truth = net.run("concat7", normalised(image)[24:104, 40:130])
    assert (crop.row, crop.column, crop.features.shape) == (6, 10, truth.shape)
    assert difference(crop.features[4:-4, 3:-4], truth[4:-4, 3:-4]) < 1e-4


@pytest.mark.slow
def test_a_region_comes_from_the_scale_at_which_it_has_the_networks_size():
    pyramid = compiled().pyramid(noise(128, 128), interval=1)
    assert [each.scale for each in pyramid.levels] == [2, 1, 0.5, 0.25]
    boxes = [(32, 16, 48, 32), (32, 16, 64, 48), (32, 16, 96, 80), (0, 0, 128, 128)]
    crops, warped = pyramid.crops(boxes), pyramid.warped(boxes)
    places = [(0, 8, 16), (1, 4, 8), (2, 2, 4), (3, 0, 0)]
    assert [(each.level, each.row, each.column) for each in crops] == places
    for (k, y, x), crop, same in zip(places, crops, warped, strict=True):
        np.testing.assert_array_equal(same, pyramid.levels[k].features[y : y + 8, x : x + 8])
        np.testing.assert_array_equal(same, crop.features)


def test_odd_boxes():
    pyramid = compiled().pyramid(noise(64, 96), interval=1)
    over, clipped, point, outside, thin = pyramid.crops(
        [(-50, 32, 32, 1e9), (0, 32, 32, 64), (21, 11, 21, 11), (200, -9, 300, -1), (0, 8, 64, 24)]
    )
    np.testing.assert_array_equal(over.features, clipped.features)
    assert (point.level, point.row, point.column, point.features.shape) == (0, 5, 10, (1, 1, 8))
    np.testing.assert_array_equal(outside.features, pyramid.levels[0].features[:1, -1:])
    assert (thin.level, thin.features.shape) == (1, (4, 16, 8))
    (stretched,) = pyramid.warped([(0, 8, 64, 24)])
    np.testing.assert_array_equal(stretched, thin.features[:, 1::2].repeat(2, 0))
    assert pyramid.crops([]) == []
    assert pyramid.warped([]).shape == (0, 8, 8, 8)
    assert not over.features.flags.writeable


def test_a_model_from_a_file_with_its_channels_last(tmp_path):
    onnx.save(mobile().model(), tmp_path / "mobile.onnx")
    options = {"deviation": DEVIATION, "plane": 40, "target": "c"}
    net = vision.dense_network(tmp_path / "mobile.onnx", MEAN, **options)
    image = noise(41, 50)
    pyramid = net.pyramid(image, largest=1)
    (crop,) = pyramid.crops([(7, 12, 27, 29)])
    batch = np.float32([normalised(image)[12:29, 7:27]] * 2)
    (truth,) = networks.onnxruntime_results(mobile().model("softmax8"), {"x": batch})
    assert (net.layer, pyramid.levels[0].cell, crop.level) == ("softmax8", (2, 1), 0)
    assert difference(crop.features[2:-1, 1:-3], truth[0].transpose(1, 2, 0)[2:-1, 1:-3]) < 1e-4


@pytest.mark.parametrize("seed", range(12))
def test_fields_are_the_pixels_that_matter(seed):
    rng, net, x = np.random.default_rng(seed), Net((1, 1, 200, 200)), "x"
    for _ in range(3):
        kernel, strides, dilations = rng.integers(1, [[5], [3], [3]], (3, 2)).tolist()
        how = [
            {"pads": rng.integers(0, kernel * 2).tolist(), "dilations": dilations},
            {"auto_pad": str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))},
        ][rng.integers(2)]
        if rng.random() < 0.5 and "pads" in how:
            x = net("MaxPool", x, kernel_shape=kernel, strides=strides, ceil_mode=1, **how)
        else:
            x = net("Conv", x, np.ones((1, 1, *kernel), np.float32), strides=strides, **how)
    down, across = trunk_of(graph_of(net.model()), None, None).fields
    cell = [100 // down.stride, 100 // across.stride]
    ramps = np.indices((200, 200))[..., None]
    for field, i, ramp in zip((down, across), cell, ramps, strict=True):
        first = i * field.stride + field.offset
        edges = (first - 1, first), (first + field.length, first + field.length - 1)
        for compare, (outer, inner) in zip((np.less_equal, np.greater_equal), edges, strict=True):
            assert net.run(x, compare(ramp, outer))[*cell] == 0
            assert net.run(x, compare(ramp, inner))[*cell] > 0
    for n in range(60, 68):
        assert net.run(x, np.ones((n, n, 1))).shape[:2] == (down.cells(n), across.cells(n))


@pytest.mark.parametrize("field", [Field(32, -64, 195, -19), Field(1, 0, 3, -2), Field(8, 0, 1, 7)])
def test_no_scale_sees_another(field):
    side = sheets.side_for(field, 224, None)
    shapes = [(int(900 * 0.87**k), int(1300 * 0.87**k)) for k in range(25)]
    places = sheets.packed((side, side), shapes).places
    for one, other in itertools.permutations(zip(places, shapes, strict=True), 2):
        apart = []
        for place, n, drawn in zip(*one, map(side.scale, *other), strict=True):
            origin = side.scale(place, n).start + sheets.FADE
            first, end = origin + field.offset, origin + field.end(field.cells(n))
            apart.append(end <= drawn.start or drawn.stop <= first)
        assert any(apart)


@pytest.mark.parametrize(
    ("add", "cause"),
    [
        (lambda net, x: net("Mul", x, net("GlobalAveragePool", x)), "GlobalAveragePool .* is no"),
        (lambda net, x: net("Mul", x, net("MaxPool", x, kernel_shape=[30, 30])), "one cell"),
        (lambda net, x: net("Add", x, net.random(30, 30)), "a constant for each place"),
        (lambda net, x: net("Softmax", x), "other axes"),
        (lambda net, x: net("Concat", x, x, axis=2), "other axes"),
        (lambda net, x: net("Transpose", x, perm=[0, 1, 3, 2]), "moves the rows"),
        (lambda net, x: net("Reshape", x, [1, 4, 15, 60]), "doesn't keep the rows"),
        (lambda net, x: net("Pad", x, [0, 0, -1, 0, 0, 0, 0, 0]), "crops"),
    ],
)
def test_what_is_not_local(add, cause):
    net = Net()
    last = net.conv(add(net, net.conv("x", 4, 3, 3, 3)), 4, 4, 1, 1)
    with pytest.raises(LiftError, match=f"'{last}' is not a local function .*{cause}"):
        vision.dense_network(net.model(), 0, layer=last)
    with pytest.warns(LiftWarning, match=cause):
        assert trunk_of(graph_of(net.model()), None, None).layer == "conv0"


def test_a_model_with_nothing_local():
    net = Net()
    net("Relu", net("Sub", "x", net.random(3, 32, 32)))
    with pytest.raises(LiftError, match=r"no layer .* Sub 'sub0' has a constant for each place"):
        vision.dense_network(net.model(), 0)


def test_a_named_layer_of_a_model_with_open_sizes():
    trunk = trunk_of(graph_of(classifier().model(shape=["N", 3, "H", "W"])), "relu1", (50, 60))
    assert trunk.shape(trunk.layer) == (1, 4, 25, 30)
    assert [node.operator for node in trunk.graph.nodes] == ["Conv", "Relu"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": "relu"}, "nearest names are 'relu1'"),
        ({"layer": "gemm10"}, "(?s)doesn't keep the rows.*'concat7'"),
        ({"size": 64}, r"size is \(32, 32\)"),
        ({"model": classifier().model(shape=(1, 3, "H", "W"))}, "network's own `size`"),
        ({"mean": (1, 2)}, "3 channels"),
        ({"mean": "grey"}, "finite numbers"),
        ({"deviation": 0}, "can't be 0"),
        ({"plane": 0.5}, "plane must be an integer"),
        ({"model": classifier().model(shape=(1, 8))}, r"must take \[N\]\[C\]\[H\]\[W\]"),
    ],
)
def test_bad_networks(options, message):
    with pytest.raises(LiftError, match=message):
        vision.dense_network(**{"model": classifier().model(), "mean": MEAN} | options)


def test_bad_images_and_boxes():
    net, image = compiled(), noise(9, 9)
    for call, message in [
        (lambda: net.pyramid(image[..., 0]), r"\[height\]\[width\]\[3\]"),
        (lambda: net.pyramid(image[:0]), r"\(0, 9, 3\)"),
        (lambda: net.pyramid(image, largest=0), "largest must be above 0"),
        (lambda: net.pyramid(image).crops((0, 0, 4, 4)), r"boxes are \[n\]\[4\]"),
        (lambda: net.pyramid(image).crops([(0, 0, 4, 4), (1,)]), "array of numbers"),
        (lambda: net.pyramid(image).warped([(0, 0, np.nan, 4)]), "finite"),
        (lambda: net.pyramid(image).warped([(0, 0, 1, 1), (5, 0, 4, 4)]), "box 1 ends before"),
    ]:
        with pytest.raises(LiftError, match=message):
            call()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["alexnet", "squeezenet", "resnet50"])
def test_real_networks(name):
    model, image = networks.light_model(name), noise(500, 700)
    net = vision.dense_network(model, MEAN, deviation=DEVIATION)
    (level,) = net.pyramid(image, largest=1, interval=1, octaves=1).levels
    truth = networks.features(model, net.layer, alone(normalised(image), (448, 448))[None])[0]
    skip, (rows, columns, _) = 448 // level.cell, level.features.shape
    assert difference(level.features, truth[skip : skip + rows, skip : skip + columns]) < 1e-3
