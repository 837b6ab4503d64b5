"""A model as a list of layers, with its tensors."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

ACTIVATIONS = ("relu", "leaky_relu", "sigmoid", "tanh", "silu", "gelu", "softmax")


@dataclass(frozen=True)
class Layer:
    """One step. `kind` is `dense`, `lstm`, `gru`, `norm`, or one of `ACTIVATIONS`."""

    name: str
    kind: str
    inputs: int = 0
    units: int = 0
    depth: int = 1
    has_bias: bool = True
    parameter: float = 0.0
    """A leaky ReLU's slope, or a norm's epsilon."""


@dataclass
class Network:
    layers: list[Layer] = field(default_factory=list)
    tensors: dict[str, NDArray[Any]] = field(default_factory=dict)
    """By PyTorch's names, under those of the layers."""
    is_half: bool = True
    """Whether all its matrices came as float16."""


def joined(module: str, name: str) -> str:
    return f"{module}.{name}" if module else name
