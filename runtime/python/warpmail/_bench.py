"""The benchmarks of `python -m warpmail`. They time as `warpmail-bench` does, and rows take turns."""

import contextlib
import copy
import importlib
import os
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from time import perf_counter_ns
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._model import Model
from ._program import Program
from ._runtime import start

PACINGS = ("paused", "tight")
# The shape of the workload `lstm-s`.
_INPUTS, _UNITS, _LAYERS = 128, 96, 2
_SEQUENCE = 64
# How far an output may be from PyTorch's, with the same weights.
_TOLERANCE = 1e-4

Times = tuple[list[int], int]
"""Each call's nanoseconds, and the wrong replies."""
Sampler = Callable[[int, bool], Times]
"""Takes that many samples, with pauses or without."""
Case = Callable[[], contextlib.AbstractContextManager[Sampler]]
"""Starts what a row needs, for one round."""


@dataclass
class Row:
    name: str
    bytes: int
    pacing: str
    times: list[int] = field(default_factory=list)
    wrong: int = 0


@contextlib.contextmanager
def _pinned() -> Iterator[None]:
    """Keeps this thread on one core. Threads that have started already keep the others."""
    allowed = os.sched_getaffinity(0)
    if len(allowed) > 2:
        os.sched_setaffinity(0, {sorted(allowed)[2]})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def _sampler(
    call: Callable[..., Any], inputs: NDArray[Any], expected: NDArray[Any], restart: Callable[[], None]
) -> Sampler:
    """Times `call(input, out=out)` for `inputs` in turn, with a `restart` before each run through them."""
    out = np.empty_like(expected[0])

    def sample(count: int, is_paused: bool) -> Times:
        times, wrong, rows, replies = [], 0, list(inputs), np.empty_like(expected)
        for first in range(0, count, len(rows)):
            restart()
            taken = rows[: count - first]
            for index, request in enumerate(taken):
                until = perf_counter_ns() + random.randrange(3000, 7000) if is_paused else 0
                while perf_counter_ns() < until:
                    pass
                began = perf_counter_ns()
                call(request, out=out)
                ended = perf_counter_ns()
                times.append(ended - began)
                replies[index] = out
            is_right = np.isclose(replies, expected, rtol=0, atol=_TOLERANCE)[: len(taken)]
            wrong += int((~is_right.all(axis=1)).sum())
        return times, wrong

    return sample


def _graph(torch: Any, step: Callable[[Any], Any], shapes: tuple[NDArray[Any], NDArray[Any]]) -> Callable[..., None]:
    """`step` as a CUDA graph, with the copies from and to pinned memory inside it."""
    given, taken = (torch.from_numpy(array.copy()).pin_memory() for array in shapes)
    on_gpu, stream, graph = given.cuda(), torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def run() -> None:
        taken.copy_(step(on_gpu.copy_(given, non_blocking=True)), non_blocking=True)

    with torch.no_grad():
        with torch.cuda.stream(stream):
            run()
        torch.cuda.synchronize()
        with torch.cuda.graph(graph, stream=stream):
            run()
    inputs, outputs, replay, synchronize = (
        given.numpy(),
        taken.numpy(),
        graph.replay,
        torch.cuda.current_stream().synchronize,
    )

    def call(request: NDArray[Any], out: NDArray[Any], kept: Any = run) -> None:
        inputs[:] = request
        replay()
        synchronize()
        out[:] = outputs

    return call


def torch_with_gpu(settings: dict[str, Any]) -> Any:
    """PyTorch, if it is installed and has the GPU."""
    try:
        torch = importlib.import_module("torch") if settings["backend"] == "cuda" else None
    except ImportError:
        return None
    if torch is None or not torch.cuda.is_available():
        return None
    torch.cuda.set_device(settings["device"])
    return torch


def pings(settings: dict[str, Any], torch: Any) -> dict[str, tuple[int, Case]]:
    """The rows of `ping`, with their sizes."""
    words = np.arange(6 * _SEQUENCE, dtype=np.uint64).reshape(_SEQUENCE, 6)

    @contextlib.contextmanager
    def mailbox() -> Iterator[Sampler]:
        with start(Program.builtin(), **settings) as runtime:
            yield lambda count, is_paused: _native.time_pings(runtime._native, count, is_paused)

    @contextlib.contextmanager
    def python() -> Iterator[Sampler]:
        with start(Program.builtin(), **settings) as runtime:
            yield _sampler(runtime.client("Ping").call, words, words, lambda: None)

    @contextlib.contextmanager
    def graph() -> Iterator[Sampler]:
        signed = words.view(np.int64)
        yield _sampler(_graph(torch, lambda given: given + 0, (signed[0], signed[0])), signed, signed, lambda: None)

    return {"mailbox": (48, mailbox), "python": (48, python), **({"torch-graph": (48, graph)} if torch else {})}


def lstms(settings: dict[str, Any], has_gpu: bool) -> dict[str, tuple[int, Case]]:
    """The rows of `lstm`. The weights are rounded to float16 first, so that all rows have the same."""
    torch = importlib.import_module("torch")
    torch.manual_seed(1)
    lstm, head = torch.nn.LSTM(_INPUTS, _UNITS, _LAYERS).half().float(), torch.nn.Linear(_UNITS, 1).half().float()
    inputs = torch.randn(_SEQUENCE, _INPUTS)
    with torch.no_grad():
        expected = head(lstm(inputs)[0]).numpy()

    def served(dtype: str) -> Case:
        @contextlib.contextmanager
        def case() -> Iterator[Sampler]:
            with Model([lstm, head], dtype=dtype, **settings) as model:
                yield _sampler(model, inputs.numpy(), expected, model.reset)

        return case

    @contextlib.contextmanager
    def graph() -> Iterator[Sampler]:
        # TF32 would keep it from matching.
        torch.backends.cudnn.allow_tf32 = False
        layers = [copy.deepcopy(layer).cuda() for layer in (lstm, head)]
        state = torch.zeros(2, _LAYERS, _UNITS, device="cuda")

        def step(given: Any) -> Any:
            hidden, (last, memory) = layers[0](given[None], (state[0], state[1]))
            torch.stack((last, memory), out=state)
            return layers[1](hidden[0])

        def restart() -> None:
            state.zero_()
            torch.cuda.synchronize()

        yield _sampler(_graph(torch, step, (inputs[0].numpy(), expected[0])), inputs.numpy(), expected, restart)

    cases = {"python": served("float16"), "python-float32": served("float32")}
    return {name: (4 * _INPUTS, case) for name, case in (cases | ({"torch-graph": graph} if has_gpu else {})).items()}


def measure(cases: dict[str, tuple[int, Case]], samples: int, rounds: int) -> list[Row]:
    """A row for each case and pacing. A warm-up of a tenth as many calls is checked, and not timed."""
    rows = [Row(name, size, pacing) for pacing in PACINGS for name, (size, _) in cases.items()]
    for count in filter(None, ((samples + visit) // rounds for visit in range(rounds))):
        for name, (_, case) in cases.items():
            with case() as sample, _pinned():
                for row in (row for row in rows if row.name == name):
                    times, wrong = sample(count + count // 10 + 1, row.pacing == "paused")
                    row.times += times[-count:]
                    row.wrong += wrong
    return rows
