"""A trained model with no handler to write."""

import os
from collections.abc import Coroutine, Sequence
from typing import Any, Self

from numpy.typing import DTypeLike, NDArray

from . import _errors, _layers, _native
from ._program import Program
from ._runtime import Runtime, start


class Model(_native.Steps):
    """Serves a model on a runtime of its own.

    `model(input, out=None, stream=0, timeout=None)` takes one float32 vector, not a batch, and gives one.

    `source` is an `LSTM`, a `GRU`, a `Linear`, a `Sequential` or a list of such modules and activations, or the path
    of a safetensors file. It runs as in evaluation mode, and each call is the next step of a recurrent layer.

    - `dtype` is how the weights are stored: as they come, by default. `float16` halves their size.
    - `activation` follows each of a file's dense layers but the last. `layers` instead lists all its steps in order.
    - `streams` is the number of sequences that recurrent layers keep a state for.
    - `settings` are those of `start`.
    """

    runtime: Runtime

    def __init__(
        self,
        source: Any,
        *,
        dtype: DTypeLike | None = None,
        activation: str | None = None,
        layers: Sequence[str] | None = None,
        streams: int = 1,
        grid_blocks: int = 0,
        **settings: Any,
    ) -> None:
        self._options = (dtype, activation, layers, streams, grid_blocks)
        program = Program(_layers.read(source, *self._options).program())
        # Its user cannot change how many registers a model takes.
        self.runtime = start(program, **{"allow_spills": True, **settings})
        self._clients = {name: self.runtime.client(name) for name in self.runtime.operations}
        self._set_step(self._clients["Step"])

    def _request(self, input: Any, stream: int) -> tuple[_native.Client, Any]:
        if not stream:
            return self._clients["Step"], input
        if "StepStream" not in self._clients:
            raise _errors.OutOfRangeError(f"`stream` is {stream}, and the model has only stream 0: raise its `streams`")
        return self._clients["StepStream"], {"input": input, "stream": stream}

    def call_async(
        self, input: Any, /, *, out: NDArray[Any] | None = None, stream: int = 0, timeout: float | None = None
    ) -> Coroutine[Any, Any, NDArray[Any]]:
        """Like a call, as a coroutine."""
        client, request = self._request(input, stream)
        return client.call_async(request, out=out, timeout=timeout)

    def reset(self, stream: int = 0) -> None:
        """Makes the state of that `stream` zeros again. A model without recurrent layers has none."""
        if "Reset" in self._clients:
            self._clients["Reset"].call(stream)

    def replace_weights(
        self,
        source: Any,
        timeout: float | None = 60.0,
        *,
        activation: str | None = None,
        layers: Sequence[str] | None = None,
    ) -> None:
        """Takes the weights of another such model between two calls. The streams carry on.

        A file is read as the model's own was, unless `activation` or `layers` says otherwise.
        """
        dtype, own_activation, own_layers, streams, grid_blocks = self._options
        if activation is None and layers is None and isinstance(source, str | os.PathLike):
            activation, layers = own_activation, own_layers
        model = _layers.read(source, dtype, activation, layers, streams, grid_blocks)
        self.runtime._native.replace_weights(model, timeout)

    def shutdown(self, timeout: float | None = 5.0) -> None:
        """As `Runtime.shutdown`."""
        self.runtime.shutdown(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self.runtime.__exit__(kind, *rest)
