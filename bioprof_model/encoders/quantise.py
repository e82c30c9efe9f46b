"""8-bit matrix products for a transformer, by smoothing: each input channel's range is shared with its weights."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from bioprof_model.arrays import Floats
from bioprof_model.encoders.openvino_runtime import compile_graph, core, ops, ov

_MIGRATION = 0.55
"""How much of the difference between channels' ranges moves from the activations to the weights."""
_HEADROOM = 1.05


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


def quantise(graph: Any, ranges: Floats, weight_limit: int) -> Any:
    """A copy of `graph` whose layers multiply unsigned 8-bit inputs by weights within +-`weight_limit`."""
    graph = graph.clone()
    layers = _layers(graph)
    ends = np.cumsum([layer.input_value(0).shape[-1] for layer in layers])
    for layer, (low, high, mean) in zip(layers, np.split(ranges, ends[:-1], axis=1), strict=True):
        weight = layer.input_value(1).get_node().data
        span = np.maximum(high - low, 1e-4) * _HEADROOM
        step = span**_MIGRATION / (np.sqrt(np.square(weight).mean(0)) + 1e-8) ** (1 - _MIGRATION)
        step = (step * (span / step).max() / 255).astype(np.float32)
        # Spare levels go to both sides, in proportion; zero stays exact, for GELU's many near-zeros.
        base = (np.round((low - (255 * step - span) * np.abs(low) / (np.abs(low) + np.abs(high) + 1e-8)) / step)) * step
        scale = np.abs(weight * step).max(1, keepdims=True) / weight_limit + np.float32(1e-20)
        whole = np.round(weight * step / scale).astype(np.int8)
        # The bias takes up the offset, and the mean error that rounding the weights would leave.
        correction = weight @ mean - (whole * scale) @ ((mean - base) / step)

        limits = base[None, None], (base + 255 * step)[None, None], np.float32(0), np.float32(255)
        levels = ops.fake_quantize(layer.input_value(0), *limits, 256)
        product = ops.matmul(levels, ops.multiply(ops.convert(ops.constant(whole), "f32"), scale), False, True)
        addition = next(iter(layer.output(0).get_target_inputs())).get_node()
        (bias,) = (value.get_node().data for value in addition.input_values() if _is_constant(value))
        addition.output(0).replace(ops.add(product, (bias + correction).astype(np.float32)).output(0))
    return graph


def _layers(graph: Any) -> list[Any]:
    """The products with weights, but for the patch embedding and the one after pooling, which cost little."""
    products = [node for node in graph.get_ordered_ops() if node.get_type_name() == "MatMul"]
    return [node for node in products if _is_constant(node.input_value(1))][1:-1]


def _is_constant(value: Any) -> bool:
    return value.get_node().get_type_name() == "Constant"
