"""BirdNET's convolutional network and classifier in PyTorch, built from the operators of its makers' file."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from bioprof_model.encoders.birdnet import Operator
from bioprof_model.support.arrays import Floats

_STEPS, _SHORT_STEPS = 6, 4
"""A view's embedding is the mean of 6 steps in time. Classifying 4 neighbours at once dilutes a short call less."""
_SAME_PADDING, _RELU = 0, 1  # in TensorFlow Lite's schema


class BirdNetwork(nn.Module):
    """The file's images have their channels last, and these have them first."""

    def __init__(self, operators: list[Operator], classifier: tuple[Floats, Floats]) -> None:
        super().__init__()
        self.operations = nn.ModuleList(map(_Operation, operators))
        self.classifier = nn.Linear(classifier[0].shape[1], len(classifier[0]), device="meta")
        self.classifier.weight, self.classifier.bias = (nn.Parameter(torch.tensor(own)) for own in classifier)
        self._operators = operators
        self._last_use = {number: place for place, own in enumerate(operators) for number in own.inputs}
        self.eval().requires_grad_(False)

    def forward(self, image: Tensor) -> Tensor:
        """[views, 2, 511, 96] -> for each view its embedding, every species' peak logit, and every plain one."""
        values = {self._operators[0].inputs[0]: image.transpose(2, 3)}
        for place, (operator, operation) in enumerate(zip(self._operators, self.operations, strict=True)):
            values[operator.output] = operation(*(values[number] for number in operator.inputs))
            values = {
                number: value for number, value in values.items() if self._last_use.get(number, place + 1) > place
            }
        steps = values[self._operators[-1].output].flatten(2)
        spans = [(first, first + _SHORT_STEPS) for first in range(_STEPS - _SHORT_STEPS + 1)] + [(0, _STEPS)]
        means = torch.stack([steps[:, :, first:end].mean(2) for first, end in spans], 1)
        logits = self.classifier(means)
        return torch.cat([means[:, -1], logits[:, :-1].amax(1), logits[:, -1]], 1)


class _Operation(nn.Module):
    def __init__(self, operator: Operator) -> None:
        super().__init__()
        self._operator = operator
        self.constants = nn.ParameterList(torch.tensor(own) for own in operator.constants if own.dtype.kind == "f")

    def forward(self, *inputs: Tensor) -> Tensor:
        result = _FUNCTIONS[self._operator.kind](self._operator, *inputs, *self.constants)
        return result.relu() if getattr(self._operator.options, "fusedActivationFunction", 0) == _RELU else result


def _convolve(operator: Operator, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    is_depthwise, strides = operator.kind == "DEPTHWISE_CONV_2D", _strides(operator)
    kernel = weight.permute(3, 0, 1, 2) if is_depthwise else weight.permute(0, 3, 1, 2)
    top = bottom = left = right = 0
    if operator.options.padding == _SAME_PADDING:  # enough for an output at each stride, and any odd one at the end
        sides = zip(x.shape[2:], strides, kernel.shape[2:], strict=True)
        totals = (max(0, int((size - 1) // stride * stride + reach - size)) for size, stride, reach in sides)
        (top, bottom), (left, right) = ((total // 2, total - total // 2) for total in totals)
    if (top, left) != (bottom, right):
        x, top, left = functional.pad(x, (left, right, top, bottom)), 0, 0
    return functional.conv2d(x, kernel, bias, strides, (top, left), groups=len(bias) if is_depthwise else 1)


def _pooling(operator: Operator) -> tuple[tuple[int, int], tuple[int, int]]:
    return (operator.options.filterHeight, operator.options.filterWidth), _strides(operator)


def _strides(operator: Operator) -> tuple[int, int]:
    return operator.options.strideH, operator.options.strideW


def _by_channel(value: Tensor) -> Tensor:
    return value[:, None, None] if value.dim() == 1 else value


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ADD": lambda _, x, y: x + _by_channel(y),
    "AVERAGE_POOL_2D": lambda operator, x: functional.avg_pool2d(x, *_pooling(operator)),
    "CONCATENATION": lambda _, *parts: torch.cat(parts, 1),
    "CONV_2D": _convolve,
    "DEPTHWISE_CONV_2D": _convolve,
    "LOGISTIC": lambda _, x: x.sigmoid(),
    "MAX_POOL_2D": lambda operator, x: functional.max_pool2d(x, *_pooling(operator)),
    "MEAN": lambda _, x: x.mean((2, 3), keepdim=True),
    "MUL": lambda _, x, y: x * _by_channel(y),
    "PAD": lambda operator, x: functional.pad(x, operator.constants[0][[2, 1]].ravel().tolist()),
    "RESHAPE": lambda _, x: x,  # it only gives a mean back the axes that are kept here
}
