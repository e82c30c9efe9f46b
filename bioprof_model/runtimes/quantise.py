"""Rewriting a transformer's OpenVINO graph for 8-bit arithmetic.

Each layer is smoothed before it is rounded: an input channel's range is shared with that channel's weights.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bioprof_model.encoders.graphs import compile_graph, core, ops, ov
from bioprof_model.support.arrays import Floats, Ints

_MIGRATION = 0.55
"""How much of the difference between channels' ranges moves from the activations to the weights."""


class _Allowance(NamedTuple):
    headroom: float
    """Multiplies each channel's range, which was measured on only a few windows."""
    spare: float
    """This share of the layer's median range is added: a channel that was quiet in calibration may not stay so."""
    outliers: float
    """The share of channels that may have coarse steps without making the others' coarse too."""
    copies: int
    """Channels that are added to share those outliers' large weights."""


_USUAL, _AFTER_GELU = _Allowance(1.05, 0.15, 0, 0), _Allowance(1.35, 0.6, 0.01, 64)


class Layer(NamedTuple):
    """The output is `(whole * scale) @ levels + bias`, where the levels are `(input - base) / step`, from 0 to 255."""

    base: Floats
    step: Floats
    whole: Ints
    scale: Floats
    bias: Floats

    def with_outputs(self, rows: Ints) -> "Layer":
        return self._replace(whole=self.whole[rows], scale=self.scale[rows], bias=self.bias[rows])


def round_layer(
    weight: Floats, bias: Floats, ranges: Floats, after_gelu: bool, narrow_sums: bool
) -> tuple[Layer, Ints]:
    """The layer, and which input channels it takes, in order. After a GELU it takes some of them more than once."""
    allowance, mean = _AFTER_GELU if after_gelu else _USUAL, ranges[2]
    base, step = _grid(weight, ranges, allowance)
    channels = _spread(np.linalg.norm(weight * step, axis=0), allowance.copies)
    whole, scale = _round((weight * step / np.bincount(channels))[:, channels], narrow_sums)
    # The bias takes up the offset, and the mean error that rounding the weights would leave.
    bias = bias + weight @ mean - (whole * scale[:, None]) @ ((mean - base) / step)[channels]
    return Layer(base[channels], step[channels], whole, scale, bias), channels


def _grid(weight: Floats, ranges: Floats, allowance: _Allowance) -> tuple[Floats, Floats]:
    """Each input channel's lowest level, and its step."""
    low, high, mean = ranges
    below, above = (x * allowance.headroom + np.median(x) * allowance.spare + 1e-4 for x in (mean - low, high - mean))
    span = below + above
    shape = span**_MIGRATION / (np.sqrt(np.square(weight).mean(0)) + 1e-8) ** (1 - _MIGRATION)
    step = np.maximum(shape * np.quantile(span / shape, 1 - allowance.outliers), span) / 255
    # Spare levels go to both sides, in proportion; zero stays exact, for GELU's many near-zeros.
    return np.round((mean - 255 * step * below / span) / step) * step, step


def _spread(sizes: Floats, copies: int) -> Ints:
    """Every channel once, then `copies` more of those with the largest weights, which would set all others' scale."""
    counts = np.ones(len(sizes), int)
    for _ in range(copies):
        counts[(sizes / counts).argmax()] += 1
    channels = np.arange(len(sizes))
    return np.concatenate([channels, np.repeat(channels, counts - 1)])


def _round(weight: Floats, narrow_sums: bool) -> tuple[Ints, Floats]:
    """Whole numbers, and each row's scale. A narrow pair rounds to 128 at most, and 128 * 255 fits in 16 bits."""
    largest = np.abs(weight).max(1)
    if narrow_sums:
        largest = np.maximum(largest, np.abs(np.add.reduceat(weight, range(0, weight.shape[1], 2), axis=1)).max(1))
    scale = largest / 127 + 1e-20
    return np.round(weight / scale[:, None]).astype(np.int8), scale


def measure(file: Path, features: Iterable[Floats], workers: int) -> Floats:
    """[3, channels]: the least, greatest and mean value of each input channel of each layer, over `features`."""
    graph = core.read_model(file)
    rows = [ops.reshape(layer.input_value(0), [-1, layer.input_value(0).shape[-1]], False) for layer in _layers(graph)]
    outputs = [
        ops.concat([reduce(row, [0]) for row in rows], 0)
        for reduce in (ops.reduce_min, ops.reduce_max, ops.reduce_mean)
    ]
    queue = ov.AsyncInferQueue(compile_graph(ov.Model(outputs, graph.get_parameters()), "f32", workers))
    seen: dict[int, Floats] = {}
    queue.set_callback(lambda request, n: seen.update({n: np.stack([t.data for t in request.output_tensors])}))
    for number, example in enumerate(features):
        queue.start_async(example, number)
    queue.wait_all()
    ranges = np.stack([seen[number] for number in sorted(seen)])
    return np.stack([ranges[:, 0].min(0), ranges[:, 1].max(0), ranges[:, 2].mean(0)])


def quantise(graph: Any, ranges: Floats, narrow_sums: bool) -> Any:
    """A copy of `graph` whose layers multiply unsigned 8-bit inputs by signed 8-bit weights.

    Without VNNI, a CPU adds each two neighbouring products in 16 bits. With `narrow_sums` those can't overflow.
    """
    graph = graph.clone()
    nodes = _layers(graph)
    ends = np.cumsum([node.input_value(0).shape[-1] for node in nodes])
    layers: list[Layer] = []
    for node, own in zip(nodes, np.split(ranges, ends[:-1], axis=1), strict=True):
        weight = node.input_value(1).get_node().data
        (bias,) = (value.get_node().data.ravel() for value in _next(node).input_values() if _is_constant(value))
        after_gelu = node.input_value(0).get_node().get_type_name() == "Gelu"
        layer, channels = round_layer(weight, bias, own, after_gelu, narrow_sums)
        if after_gelu:  # the layer before makes the copies
            layers[-1] = layers[-1].with_outputs(channels)
        layers.append(layer)
    image = None
    for node, layer in zip(nodes, layers, strict=True):
        image = _substitute(node, layer, image, is_last=node is nodes[-1])
    for node in graph.get_ordered_ops():
        if node.get_type_name() == "ScaledDotProductAttention":
            _transpose_keys_as_image(node)
    return graph


def _substitute(node: Any, layer: Layer, image: Any, is_last: bool) -> Any:
    """As a 1 x 1 convolution: OpenVINO has no quick 8-bit matrix product for AVX2, and this is no slower elsewhere.

    A GELU's output stays an image, which lets OpenVINO fuse it with its convolution. It is returned, to be passed in
    as the next layer's `image`.
    """

    def levels(source: Any, shape: tuple[int, ...]) -> Any:
        low, high = (x.astype(np.float32).reshape(shape) for x in (layer.base, layer.base + 255 * layer.step))
        return ops.fake_quantize(source, low, high, np.float32(0), np.float32(255), 256)

    views, tokens, _ = node.output(0).shape
    if image is None:
        source, row = node.input_value(0), [1, 1, views * tokens, -1]
        if _adds_nothing(source):  # OpenVINO would fuse the rounding into the bare norm, along the wrong axis
            pixels = levels(ops.reshape(source, row, False), (1, 1, 1, -1))
        else:
            pixels = ops.reshape(levels(source, (1, 1, -1)), row, False)
        image = ops.transpose(pixels, [0, 3, 1, 2])
    else:
        image = levels(image, (1, -1, 1, 1))
    kernel = ops.convert(ops.constant(layer.whole[:, :, None, None]), "f32")
    kernel = ops.multiply(kernel, layer.scale.astype(np.float32).reshape(-1, 1, 1, 1))
    image = ops.convolution(image, kernel, [1, 1], [0, 0], [0, 0], [1, 1])
    image, replaced = ops.add(image, layer.bias.astype(np.float32).reshape(1, -1, 1, 1)), _next(node)
    if _next(replaced).get_type_name() == "Gelu":
        image, replaced = ops.gelu(image, "erf"), _next(replaced)
        if not is_last:
            return image
    replaced.output(0).replace(ops.reshape(ops.transpose(image, [0, 2, 3, 1]), [views, tokens, -1], False).output(0))
    return None


def _transpose_keys_as_image(attention: Any) -> None:
    """The same values, by a route on which OpenVINO's transposition of the keys is three times as quick."""
    keys = attention.input_value(1)
    views, heads, tokens, width = keys.shape
    pixels = ops.reshape(ops.transpose(keys, [0, 2, 1, 3]), [views, 1, tokens, heads * width], False)
    columns = ops.reshape(ops.transpose(pixels, [0, 3, 1, 2]), [views, heads, width, tokens], False)
    attention.input(1).replace_source_output(ops.transpose(columns, [0, 1, 3, 2]).output(0))


def _adds_nothing(value: Any) -> bool:
    """Whether it comes from adding a bias of zeros, as in a layer norm that was never trained."""
    operands = value.get_node().input_values() if value.get_node().get_type_name() == "Add" else []
    return any(_is_constant(operand) and not operand.get_node().data.any() for operand in operands)


def _next(node: Any) -> Any:
    return next(iter(node.output(0).get_target_inputs())).get_node()


def _layers(graph: Any) -> list[Any]:
    """The products with weights, but for the patch embedding and the one after pooling, which cost little."""
    products = [node for node in graph.get_ordered_ops() if node.get_type_name() == "MatMul"]
    return [node for node in products if _is_constant(node.input_value(1))][1:-1]


def _is_constant(value: Any) -> bool:
    return value.get_node().get_type_name() == "Constant"
