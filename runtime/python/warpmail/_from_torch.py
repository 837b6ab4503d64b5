"""Reading PyTorch's modules. Only their exact classes count, since a subclass can do anything."""

from typing import Any

import numpy as np

from . import _errors
from ._layer import Layer, Network, joined

_ACTIVATIONS = {"ReLU": "relu", "Sigmoid": "sigmoid", "Tanh": "tanh", "SiLU": "silu", "Softmax": "softmax"}
# They do nothing to one vector in evaluation mode.
_IDLE = ("Dropout", "Identity", "Flatten")
_SUPPORTED = "LSTM, GRU, Linear, LayerNorm, ReLU, LeakyReLU, Sigmoid, Tanh, SiLU, GELU, Softmax and Dropout"


def _unsupported(name: str, module: Any, why: str) -> _errors.Error:
    what = f"the layer {name!r}" if name else "the model"
    return _errors.UnsupportedError(f"{what} is a {type(module).__name__}{why}")


def _layer(name: str, module: Any, kind: str) -> Layer:
    if kind == "Linear":
        return Layer(name, "dense", module.in_features, module.out_features, has_bias=module.bias is not None)
    if kind in ("LSTM", "GRU"):
        for option in ("bidirectional", "proj_size"):
            if getattr(module, option):
                raise _unsupported(name, module, f" with `{option}`, which is not supported: train it without")
        return Layer(name, kind.lower(), module.input_size, module.hidden_size, module.num_layers, module.bias)
    if kind == "LayerNorm" and len(module.normalized_shape) == 1:
        width = module.normalized_shape[0]
        return Layer(name, "norm", width, width, parameter=module.eps)
    if kind == "LeakyReLU":
        return Layer(name, "leaky_relu", parameter=module.negative_slope)
    if kind == "GELU" and module.approximate == "none":
        return Layer(name, "gelu")
    if kind in _ACTIVATIONS and getattr(module, "dim", None) in (None, -1, 1):
        return Layer(name, _ACTIVATIONS[kind])
    if kind in ("LayerNorm", "GELU", "Softmax"):
        raise _unsupported(name, module, f"({module.extra_repr()}), which is not supported: use its default form")
    fix = "give a list of its layers in the order in which they run" if any(module.children()) else "write a handler"
    raise _unsupported(name, module, f", and only {_SUPPORTED} are supported: {fix}")


def _add(network: Network, torch: Any, name: str, module: Any, converts: bool) -> None:
    if isinstance(module, list | tuple):
        for index, inner in enumerate(module):
            _add(network, torch, joined(name, str(index)), inner, converts)
        return
    if not isinstance(module, torch.nn.Module):
        raise _unsupported(name, module, ": give PyTorch modules, or the path of a safetensors file")
    wrapper, module = module, getattr(module, "_orig_mod", module)
    if any(one._forward_hooks or one._forward_pre_hooks for one in (wrapper, module)) or "forward" in vars(module):
        raise _unsupported(name, module, " with hooks or a `forward` of its own, which would not run: remove them")
    kind = type(module).__name__ if getattr(torch.nn, type(module).__name__, None) is type(module) else ""
    if kind == "Sequential":
        # Unlike `named_children`, this has a module each time that it is used.
        for own, inner in module._modules.items():
            _add(network, torch, joined(name, own), inner, converts)
    elif kind not in _IDLE:
        network.layers.append(layer := _layer(name, module, kind))
        if layer.kind == "norm":
            network.tensors[joined(name, "weight")] = np.ones(layer.units, np.float32)
            network.tensors[joined(name, "bias")] = np.zeros(layer.units, np.float32)
        plain = {own: tensor for own in ("weight", "bias") if torch.is_tensor(tensor := getattr(module, own, None))}
        for own, tensor in (dict(module.named_parameters()) | plain).items():
            if tensor.dtype not in (torch.float32, torch.float16, torch.bfloat16) and not converts:
                message = (
                    f"{joined(name, own)!r} is {tensor.dtype}: give a `dtype` of float32 or float16 to round it to"
                )
                raise _errors.InvalidWeightsError(message)
            network.is_half &= tensor.dim() < 2 or tensor.dtype == torch.float16
            network.tensors[joined(name, own)] = tensor.detach().to("cpu", torch.float32).numpy()


def read(torch: Any, source: Any, converts: bool) -> Network:
    """`source` is a module or a list of them. Only if it `converts` may its weights be rounded."""
    network = Network()
    _add(network, torch, "", source, converts)
    return network
