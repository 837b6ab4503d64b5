"""From a model, however it is given, to the native one."""

import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _errors, _from_file, _from_torch, _native
from ._layer import Network


def _is_half(dtype: Any) -> bool:
    name = str(dtype).removeprefix("torch.") if not isinstance(dtype, type) else dtype.__name__
    if name not in ("float16", "float32"):
        raise _errors.InvalidSettingError(f"`dtype` is {dtype}: give float16 or float32")
    return name == "float16"


def _network(source: Any, converts: bool, activation: str | None, layers: Sequence[str] | None) -> Network:
    if isinstance(source, str | os.PathLike):
        return _from_file.read(source, activation, layers)
    if activation is not None or layers is not None:
        raise _errors.InvalidSettingError("`activation` and `layers` are for a file, and modules say that themselves")
    if "torch" not in sys.modules:
        raise _errors.UnsupportedError(
            f"the model is a {type(source).__name__}: give PyTorch modules, or the path of a safetensors file"
        )
    return _from_torch.read(sys.modules["torch"], source, converts)


def read(
    source: Any,
    dtype: DTypeLike | None,
    activation: str | None,
    layers: Sequence[str] | None,
    streams: int,
    grid_blocks: int,
) -> _native.Model:
    """The arguments are those of `Model`."""
    for name, count in (("streams", streams), ("grid_blocks", grid_blocks)):
        if not isinstance(count, int | np.integer) or not 0 <= count < 2**32:
            raise _errors.InvalidSettingError(f"`{name}` is {count!r}: give a small int from 1 up")
    network = _network(source, dtype is not None, activation, layers)
    is_half = network.is_half if dtype is None else _is_half(dtype)
    model = _native.Model(network.layers, is_half, streams, grid_blocks)
    wanted = dict(model.tensors())
    if extra := sorted(network.tensors.keys() - wanted.keys()):
        raise _errors.InvalidWeightsError(f"no layer takes the tensors {extra}: save the model again")
    for name, shape in wanted.items():
        tensor = network.tensors.get(name)
        if tensor is None or list(tensor.shape) != shape:
            found = "is missing" if tensor is None else f"has the shape {list(tensor.shape)}"
            raise _errors.InvalidWeightsError(f"{name!r} {found}, and its layer needs {shape}: save the model again")
        model.set(name, np.ascontiguousarray(tensor).reshape(-1))
    return model
