"""Compiling CUDA C++ with NVRTC, which comes with PyTorch, with `warpmail[nvrtc]`, or with a toolkit."""

import ctypes
import functools
import importlib.util
import os
import re
from collections.abc import Sequence
from pathlib import Path

from . import _errors, _native

_SONAMES = ("libnvrtc.so.13", "libnvrtc.so.12")
_OPTIONS = ("-arch=compute_75", "-std=c++17", "-rdc=true", "-default-device", "-device-int128")
_STANDARD_HEADERS = Path(__file__).parent / "include"


def _folders() -> list[Path]:
    """Those that may have a `lib` and an `include`: of NVIDIA's wheels, and then of a toolkit."""
    wheels = importlib.util.find_spec("nvidia")
    places = (wheels and wheels.submodule_search_locations) or []
    found = [Path(place, name) for place in places for name in ("cu13", "cuda_nvrtc", "cuda_runtime")]
    toolkit = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    return [*found, Path(toolkit)]


@functools.cache
def _load() -> tuple[ctypes.CDLL, list[Path]]:
    """The library, and the folders with CUDA's own headers."""
    for folder in _folders():
        for path in (path for name in _SONAMES for path in folder.glob(f"lib*/{name}")):
            # NVRTC looks for this one by its name alone.
            for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
                ctypes.CDLL(str(builtins))
            return ctypes.CDLL(str(path)), [folder / "include", folder.parent / "cuda_runtime" / "include"]
    for name in _SONAMES:
        try:
            return ctypes.CDLL(name), []
        except OSError:
            continue
    raise _errors.UnsupportedError("NVRTC 12 or 13 is not installed: run `pip install nvidia-cuda-nvrtc`")


def _strings(texts: Sequence[str]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(texts))(*map(os.fsencode, texts))


def _fetch(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> str:
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value + 1)
    getattr(nvrtc, f"nvrtcGet{what}")(program, text)
    return text.value.decode(errors="replace")


def compile_to_ptx(name: str, source: str, options: Sequence[str]) -> str:
    """`name` is a path, beside which the source's own headers are."""
    if isinstance(options, str):
        raise TypeError(f"`options` is the str {options!r}: give a list of them")
    if "\0" in source:
        line = source.count("\n", 0, source.index("\0")) + 1
        raise _errors.InvalidProgramError(f"{name} has a NUL in line {line}, where NVRTC would stop reading: remove it")
    nvrtc, includes = _load()
    names, texts = zip(*_native.device_headers(), strict=True)
    # NVRTC finds a header that is not in a file only by its whole name.
    headers = [re.sub(r'#include "(?=\w+\.cuh")', '#include "warpmail/', text) for text in texts]
    folders = [Path(name).parent, _STANDARD_HEADERS, *includes]
    flags = [*_OPTIONS, *(f"-I{folder}" for folder in folders if folder.is_dir()), *options]
    program = ctypes.c_void_p()
    arguments = source.encode(), os.fsencode(name), len(names), _strings(headers), _strings(names)
    code = nvrtc.nvrtcCreateProgram(ctypes.byref(program), *arguments)
    if code != 0:
        raise _errors.InvalidProgramError(f"NVRTC refused {name} with its code {code}")
    try:
        if nvrtc.nvrtcCompileProgram(program, len(flags), _strings(flags)) != 0:
            raise _errors.InvalidProgramError(f"{name} does not compile:\n{_fetch(nvrtc, program, 'ProgramLog')}")
        return _fetch(nvrtc, program, "PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
