"""Where handlers come from."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import DTypeLike

from . import _errors, _layers, _native, _nvrtc


def _text(source: str | os.PathLike[str], default_name: str) -> tuple[str, str]:
    """A name for `source`, and its text. A `str` of several lines is the text itself."""
    if isinstance(source, str) and "\n" in source:
        return default_name, source
    try:
        return str(source), Path(source).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as cause:
        raise _errors.InvalidProgramError(f"{source} is not UTF-8 text ({cause}): save it as that") from None


class Program:
    """A set of handlers, ready to start. Its code is trusted: it can reach all pinned memory in the process."""

    def __init__(self, native: _native.Program) -> None:
        self._native = native

    @staticmethod
    def _native_of(program: "Program") -> _native.Program:
        if not isinstance(program, Program):
            raise TypeError(f"the program is a {type(program).__name__}: make one with a method of warpmail.Program")
        return program._native

    @classmethod
    def builtin(cls) -> "Program":
        """`Ping`, `Echo`, `ShortEcho`, `Mix`, `Accumulate` and `Spin`, which also run on the CPU backend."""
        return cls(_native.Program.builtin())

    @classmethod
    def from_ptx(cls, source: str | os.PathLike[str]) -> "Program":
        """From the path or the text of PTX that was compiled from Rust or CUDA C++ handlers."""
        return cls(_native.Program.from_ptx(*_text(source, "the program")))

    @classmethod
    def from_cuda(cls, source: str | os.PathLike[str], options: Sequence[str] = ()) -> "Program":
        """From the path or the text of CUDA C++ handlers, through NVRTC with those further `options`.

        A mistake raises `InvalidProgramError`, with the compiler's message.
        """
        name, text = _text(source, "handlers.cu")
        return cls(_native.Program.from_ptx(name, _nvrtc.compile_to_ptx(name, text, options)))

    @classmethod
    def from_model(
        cls,
        source: Any,
        *,
        dtype: DTypeLike | None = None,
        activation: str | None = None,
        layers: Sequence[str] | None = None,
        streams: int = 1,
        grid_blocks: int = 0,
    ) -> "Program":
        """The program behind a `Model`, for a server.

        It has the operation `Step`. With recurrent layers `Reset` takes a stream's number, and with several streams
        `StepStream` takes `{"input": vector, "stream": number}`.
        """
        return cls(_layers.read(source, dtype, activation, layers, streams, grid_blocks).program())

    def with_safetensors(self, path: str | os.PathLike[str]) -> "Program":
        """The same program, to start with the weights in that file."""
        return Program(self._native.with_safetensors(Path(path).read_bytes()))

    def __repr__(self) -> str:
        return "<warpmail.Program>"
