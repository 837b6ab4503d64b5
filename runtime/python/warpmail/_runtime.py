"""A running program."""

import math
import operator
import os
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _errors, _native, _process
from ._native import Client, DeviceBuffer
from ._program import Program


class Stats(NamedTuple):
    """A snapshot of a runtime's counters."""

    completed: int
    failed: int
    in_flight: int
    refused: int
    failovers: int
    """How often a server's GPU process has ended, and with it all state."""
    submitted: int
    timed_out: int


class Runtime:
    """A program that is resident on a GPU, from `start` or `connect`.

    It stops at the end of a `with` block, at `shutdown`, when neither it nor a client of it is left, or when the
    interpreter exits. Times are in seconds, and `None` is no limit.
    """

    def __init__(self, native: _native.Runtime) -> None:
        self._native = native

    def client(self, name: str) -> Client:
        """A client for the operation of that name."""
        return self._native.client(name)

    @property
    def operations(self) -> list[str]:
        """The names of the program's operations."""
        return self._native.operations()

    @property
    def device(self) -> str | None:
        """The GPU's name, or `None` on the CPU backend and in a server's client."""
        return self._native.device()

    def set_params(self, value: Any) -> None:
        """Sets the parameters. Every later request sees them whole."""
        self._native.set_params(value)

    def recv_event(self, timeout: float | None = None) -> Any:
        """Waits for the next event that a handler has emitted."""
        return self._native.recv_event(timeout)

    def mapped_buffer(self, shape: int | Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
        """Zeros in pinned memory. Handlers read and write the array in place, or any contiguous part of it."""
        lengths = [operator.index(length) for length in (shape if isinstance(shape, Sequence) else [shape])]
        element = np.dtype(dtype)
        if element.hasobject or min(lengths, default=0) < 0:
            raise _errors.InvalidBufferError(
                f"there is no buffer of {element} with the shape {shape}: give plain data, and lengths from 0 up"
            )
        size = math.prod(lengths) * element.itemsize
        return np.ndarray(lengths, element, np.asarray(self._native.mapped(min(size, 2**63))))

    def upload(self, array: NDArray[Any]) -> DeviceBuffer:
        """A copy of `array` in the GPU's memory, to pass as a buffer."""
        return self._native.upload(np.asarray(array, order="C"))

    def health(self) -> str:
        """`serving`, `parked`, `paused`, `stalled`, `stuck`, `stopped`, `failed`, `failing-over` or `backing-off`."""
        return self._native.health()

    def stats(self) -> Stats:
        """A snapshot of the counters."""
        return Stats(*self._native.stats())

    def replace(self, program: Program, timeout: float | None = 60.0) -> None:
        """Switches to another program between two requests. Clients, states and parameters carry on."""
        self._native.replace(Program._native_of(program), timeout)

    def shutdown(self, timeout: float | None = 5.0) -> None:
        """Refuses new requests, lets the accepted ones finish, and stops the kernel."""
        try:
            self._native.shutdown(timeout)
        finally:
            _process.flush_logs()

    def kill(self, timeout: float | None = 5.0) -> None:
        """The same, except that only the running requests finish. The others fail, and never run."""
        self._native.kill(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            return self.shutdown()
        try:
            self.kill()
        except _errors.Error:
            # It would hide the exception that is on its way, which it usually repeats.
            pass


def start(program: Program, **settings: Any) -> Runtime:
    """Loads `program`, and returns when its kernel is serving. `backend="cpu"` needs no GPU.

    The settings are those of docs/python.md, such as `device`, `lanes`, `slots` and `supervised`.
    """
    _process.start_logging()
    return Runtime(_native.start(Program._native_of(program), settings))


def connect(socket: str | os.PathLike[str], **settings: Any) -> Runtime:
    """Joins the server at `socket`. This process needs no CUDA, and may be a forked child."""
    _process.start_logging()
    return Runtime(_native.connect(socket, settings))
