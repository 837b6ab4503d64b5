"""Reading a safetensors file. It has the layers' names and shapes, but neither their order nor their activations."""

import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from . import _errors, _native
from ._layer import ACTIVATIONS, Layer, Network

_NORM_EPSILON = 1e-5
_LEAKY_SLOPE = 0.01
# With more, their orders are not tried.
_MOST_UNNUMBERED = 7

_Tensors = dict[str, NDArray[Any] | Exception]


def _layer(name: str, tensors: _Tensors) -> Layer:
    shapes: dict[str, tuple[int, ...]] = {own: getattr(tensor, "shape", ()) for own, tensor in tensors.items()}
    weight, own_weight = shapes.get("weight", ()), shapes.get("weight_hh_l0", ())
    is_plain = shapes.keys() <= {"weight", "bias"}
    is_stack = all(re.fullmatch(r"(weight|bias)_(ih|hh)_l\d+", own) for own in shapes)
    if is_plain or is_stack:
        for tensor in tensors.values():
            if isinstance(tensor, Exception):
                raise tensor
    if is_plain and len(weight) == 2:
        return Layer(name, "dense", weight[1], weight[0], has_bias="bias" in shapes)
    if is_plain and len(weight) == 1 and "bias" in shapes:
        return Layer(name, "norm", weight[0], weight[0], parameter=_NORM_EPSILON)
    if is_stack and len(own_weight) == len(shapes.get("weight_ih_l0", ())) == 2:
        rows, units = own_weight
        if kind := {4 * units: "lstm", 3 * units: "gru"}.get(rows):
            depth = sum(own.startswith("weight_hh") for own in shapes)
            has_bias = any(own.startswith("bias") for own in shapes)
            return Layer(name, kind, shapes["weight_ih_l0"][1], units, depth, has_bias)
    raise _errors.UnsupportedError(
        f"the module {name!r} has the tensors {dict(sorted(shapes.items()))}, so it is no Linear, LayerNorm, or LSTM "
        "or GRU of one direction: leave it out of `layers`, or write a handler"
    )


def _activation(kind: str) -> Layer:
    return Layer(kind, kind, parameter=_LEAKY_SLOPE)


def _in_order(layers: list[Layer]) -> list[Layer]:
    """By their numbers in a `Sequential`, or else in the only order in which their sizes fit."""
    if len({re.sub(r"(^|\.)\d+(?=\.|$)", "", layer.name) for layer in layers}) == 1:
        return sorted(layers, key=lambda layer: [int(word) for word in layer.name.split(".") if word.isdecimal()])
    orders = itertools.permutations(layers) if len(layers) <= _MOST_UNNUMBERED else iter(())
    fitting = [order for order in orders if all(a.units == b.inputs for a, b in itertools.pairwise(order))]
    if len(fitting) != 1:
        names = sorted(layer.name for layer in layers)
        raise _errors.InvalidWeightsError(
            f"the file does not say in which order {names} run: list them in `layers`, with their activations"
        )
    return list(fitting[0])


def _with_activation(layers: list[Layer], activation: str | None) -> list[Layer]:
    steps = layers[:1]
    for before, layer in itertools.pairwise(layers):
        if "norm" in (before.kind, layer.kind) and sum(other.kind == "dense" for other in layers) > 1:
            raise _errors.InvalidWeightsError(
                f"the file does not say what comes between {before.name!r} and {layer.name!r}: list all steps in `layers`"
            )
        if before.kind == "dense" and activation != "none":
            if activation not in ACTIVATIONS:
                raise _errors.InvalidWeightsError(
                    f"the file does not say what follows {before.name!r}, and `activation` is {activation!r}: "
                    f"give one of {', '.join(ACTIVATIONS)} or none"
                )
            steps.append(_activation(activation))
        steps.append(layer)
    return steps


def read(path: str | os.PathLike[str], activation: str | None, names: Sequence[str] | None) -> Network:
    """`names` lists modules and activations in order. Without it, `activation` follows each dense layer but the last."""
    modules: dict[str, _Tensors] = {}
    tensors = _native.read_tensors(Path(path).read_bytes())
    for name, tensor, _ in tensors:
        module, _, own = name.rpartition(".")
        modules.setdefault(module, {})[own] = tensor
    if names is None:
        found = [_layer(name, tensors) for name, tensors in sorted(modules.items())]
        layers = _with_activation(_in_order(found), activation) if found else []
    elif activation is not None or isinstance(names, str):
        raise _errors.InvalidSettingError("give `layers` as a list with the activations in it, and no `activation`")
    elif unknown := [name for name in names if name not in modules and name not in ACTIVATIONS]:
        raise _errors.InvalidWeightsError(
            f"`layers` has {unknown[0]!r}: use the file's modules {sorted(modules)}, or {', '.join(ACTIVATIONS)}"
        )
    else:
        layers = [_layer(name, modules[name]) if name in modules else _activation(name) for name in names]
    network = Network(layers)
    for name, tensor, is_half in tensors:
        if not isinstance(tensor, Exception) and any(name.rpartition(".")[0] == layer.name for layer in layers):
            network.tensors[name] = tensor
            network.is_half &= is_half or tensor.ndim < 2
    return network
