"""Uses the whole Python package of this release, on the CPU backend. If it breaks, fix the product.

It needs NumPy and NVRTC. With PyTorch it also checks modules as sources, and the rows of `lstm`.
"""

import asyncio
import contextlib
import faulthandler
import importlib.util
import json
import logging
import os
import signal
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import warpmail as wm

WAIT = 30.0
HAS_TORCH = importlib.util.find_spec("torch") is not None
NO_GPU = (wm.NoDriverError, wm.NoDeviceError, wm.DriverTooOldError)
BUILTIN = wm.Program.builtin()
X = np.array([1, -2, 3, 0.5], np.float32)
SOURCE = """
#include <warpmail.cuh>
using namespace warpmail;
struct Loan { float amount; float years; };
WARPMAIL_MESSAGE(Loan, amount, years);
struct Bank : Program {};
__device__ Status owed(Thread<Bank>&, const Loan& loan, float& total) {
    total = loan.amount * expf(RATE * loan.years);
    return ok;
}
WARPMAIL_PROGRAM(Bank, WARPMAIL_OPERATION(Owed, owed))
"""


def raises(kind, function, /, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except kind as error:
        return error
    raise AssertionError(f"{function} did not raise {kind}")


def until(condition):
    deadline = time.monotonic() + WAIT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def close(got, expected, tolerance=1e-4):
    assert got.dtype == np.float32 and got.shape == expected.shape
    np.testing.assert_allclose(got, expected, atol=tolerance, rtol=tolerance)


def save(path, shapes, seed):
    """Writes a safetensors file of random weights, and returns them."""
    random, tensors, header, data = np.random.default_rng(seed), {}, {}, b""
    for name, shape in shapes.items():
        tensors[name] = tensor = random.uniform(-1, 1, shape).astype("<f4")
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + tensor.nbytes]}
        data += tensor.tobytes()
    text = json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)
    return tensors


def errors():
    bases = {
        Exception: [wm.CancelledError, wm.DriverError, wm.DriverTooOldError, wm.FailoverError, wm.FaultedError]
        + [wm.ForkedError, wm.FullError, wm.HandlerError, wm.HandshakeError, wm.InvalidProgramError]
        + [wm.NoDeviceError, wm.NoDriverError, wm.NoLaneError, wm.OutOfResourcesError, wm.PanickedError]
        + [wm.PoolFullError, wm.RebuildError, wm.ResetError, wm.SpentError, wm.StoppedError, wm.StuckError]
        + [wm.TicketsExhaustedError, wm.TooManyLanesError, wm.UnsupportedError, wm.WrongRuntimeError],
        ValueError: [wm.InvalidBufferError, wm.InvalidMessageError, wm.InvalidSettingError, wm.InvalidShapeError]
        + [wm.InvalidWeightsError, wm.LayoutMismatchError, wm.OutOfRangeError, wm.TooLargeError],
        TypeError: [wm.LayoutMismatchError],
        LookupError: [wm.UnknownOperationError],
        PermissionError: [wm.DeniedError],
        ConnectionError: [wm.UnavailableError],
        TimeoutError: [wm.TimeoutError],
    }
    for base, kinds in bases.items():
        assert all(issubclass(kind, base) and issubclass(kind, wm.Error) for kind in kinds)
    error = raises(wm.InvalidSettingError, wm.start, BUILTIN, backend="cpu", no_such_setting=1)
    assert error.may_have_run is False
    assert error.handler_code is None and error.handler_error is None and error.reply is None


def calls():
    with wm.start(program=BUILTIN, backend="cpu", max_message_bytes=1024) as runtime:
        assert isinstance(runtime, wm.Runtime) and runtime.device is None
        assert runtime.health() in ("serving", "parked", "stalled")
        assert {"Ping", "Echo", "ShortEcho", "Mix", "Accumulate", "Spin"} <= set(runtime.operations)
        raises(wm.UnknownOperationError, runtime.client, "Missing")
        ping, echo, total = runtime.client(name="Ping"), runtime.client("Echo"), runtime.client("Accumulate")
        assert isinstance(ping, wm.Client) and ping.name == "Ping" and ping.buffer_dtypes == []
        assert ping.input_dtype == ping.output_dtype == np.dtype(("u8", (6,))) and echo.input_dtype == np.uint8
        assert ping.call(np.arange(12, dtype=np.uint64)[::2], timeout=WAIT).shape == (6,)
        for given in b"hi", [104, 105], np.array([104, 105], np.uint8):
            assert echo.call(given, timeout=WAIT).tobytes() == b"hi"
        out = np.zeros(2, np.uint8)
        echo.call(b"ok", out=out, timeout=WAIT)
        assert out.tobytes() == b"ok"
        assert total.call(2, timeout=WAIT) == 2 and total.call(np.uint64(3), timeout=WAIT) == 5
        assert runtime.client("Spin").call(1, timeout=WAIT) is None
        stats = runtime.stats()
        assert isinstance(stats, wm.Stats) and stats.completed == stats.submitted == 8 and stats.timed_out == 0
        assert stats.failed == stats.in_flight == stats.refused == stats.failovers == 0

        for wrong in np.zeros(6, np.int64), np.zeros((1, 6), np.uint64), None:
            raises(wm.LayoutMismatchError, ping.call, wrong, timeout=WAIT)
        raises(wm.OutOfRangeError, total.call, -1, timeout=WAIT)
        raises(wm.TooLargeError, echo.call, bytes(2048), timeout=WAIT)

        ticket = echo.submit(b"on", timeout=WAIT)
        assert isinstance(ticket, wm.Ticket)
        ticket.wait(timeout=WAIT, out=out)
        assert out.tobytes() == b"on"
        raises(wm.SpentError, ticket.wait, WAIT)

        async def awaited():
            await echo.call_async(b"as", out=out, timeout=WAIT)
            return await asyncio.gather(total.submit(0, timeout=WAIT), total.call_async(0))

        assert asyncio.run(asyncio.wait_for(awaited(), WAIT)) == [5, 5] and out.tobytes() == b"as"

        mapped, uploaded = runtime.mapped_buffer(shape=(2, 3), dtype=np.float32), runtime.upload(array=X)
        assert mapped.shape == (2, 3) and mapped.dtype == np.float32 and not mapped.any()
        assert isinstance(uploaded, wm.DeviceBuffer) and uploaded.shape == (4,) and uploaded.dtype == np.float32
        raises(wm.InvalidBufferError, total.call, 1, mapped, uploaded, timeout=WAIT)
        raises(wm.InvalidBufferError, total.submit, 1, mapped, timeout=WAIT)
        raises(wm.PoolFullError, runtime.mapped_buffer, 1 << 40, "u1")
        runtime.set_params(value=None)
        raises(wm.LayoutMismatchError, runtime.set_params, 1)
        raises(wm.TimeoutError, runtime.recv_event, timeout=0.01)
        runtime.replace(program=BUILTIN, timeout=WAIT)
        assert total.call(0, timeout=WAIT) == 5
    assert runtime.health() == "stopped"
    assert not raises(wm.StoppedError, total.call, 1, timeout=WAIT).may_have_run


def lanes():
    runtime = wm.start(BUILTIN, backend="cpu", lanes=1, slots=2)
    total = runtime.client("Accumulate").take_lane()
    raises(wm.NoLaneError, runtime.client("Mix").take_lane)
    spin = total.sibling(name="Spin")
    slow, queued = spin.submit(1_000_000, timeout=WAIT), total.submit(1, timeout=WAIT)
    queued.cancel()
    assert not raises(wm.FullError, total.submit, 1, timeout=0).may_have_run
    assert raises(wm.TimeoutError, slow.wait, 0.001).may_have_run
    assert slow.wait(WAIT) is None
    assert not raises(wm.CancelledError, queued.wait, WAIT).may_have_run
    assert total.call(2, timeout=WAIT) == 2
    assert raises(wm.TimeoutError, spin.call, 500_000, timeout=0.001).may_have_run
    runtime.kill(timeout=WAIT)
    raises(wm.StoppedError, total.call, 1, timeout=WAIT)


def settings():
    numbers = {"device": 0, "lanes": 2, "slots": 8, "max_message_bytes": 4096, "grid_blocks": 0, "spare_sms": 1}
    numbers |= {"host_pool_bytes": 1 << 24, "device_pool_bytes": 1 << 24, "stack_bytes": 4096, "group": os.getgid()}
    flags = {"cluster": False, "allow_spills": True, "supervised": False, "standby": False, "allow_replace": False}
    times = {"lease": 0.002, "spin": 0.0001, "park_after": 1, "stuck_after": 5, "start_timeout": WAIT}
    times |= {"kill_after": 10, "max_backoff": 1}
    for chosen in (
        {**numbers, **flags, **times, "request_memory": "write_back"},
        {**dict.fromkeys(times), "request_memory": "device"},
        {"supervised": True, "request_memory": "write_back"},
        {"request_memory": "device_if_possible"},
    ):
        runtime = wm.start(BUILTIN, backend="cpu", **chosen)
        ticket = runtime.client("Accumulate").submit(7, timeout=WAIT)
        runtime.shutdown(timeout=WAIT)
        assert ticket.wait(WAIT) == 7
    raises(wm.InvalidSettingError, wm.start, BUILTIN, backend="cpu", slots=3)
    raises(wm.TooManyLanesError, wm.start, BUILTIN, backend="cpu", lanes=1_000_000)
    raises(NO_GPU, wm.start, BUILTIN)
    raises(NO_GPU, wm.start, BUILTIN, backend="cuda")


def programs():
    Path("bank.cu").write_text("#define RATE 0.05f\n" + SOURCE)
    ptx = Path(__file__).resolve().parents[1] / "released/632d442/vectors.ptx"
    for program in (
        wm.Program.from_cuda(source=SOURCE, options=["-DRATE=0.05f"]),
        wm.Program.from_cuda(Path("bank.cu")),
        wm.Program.from_ptx(source=ptx),
        wm.Program.from_ptx(ptx.read_text()),
    ):
        assert isinstance(program, wm.Program)
        raises(NO_GPU, wm.start, program)
        raises(wm.UnsupportedError, wm.start, program, backend="cpu")
    assert "RATE" in str(raises(wm.InvalidProgramError, wm.Program.from_cuda, SOURCE))


def models():
    def dense(w, between):
        return w["1.weight"] @ between(w["0.weight"] @ X + w["0.bias"]) + w["1.bias"]

    shapes = {"0.weight": [3, 4], "0.bias": [3], "1.weight": [2, 3], "1.bias": [2]}
    first, second = save("first.safetensors", shapes, 1), save("second.safetensors", shapes, 2)
    with wm.Model(source="first.safetensors", activation="tanh", grid_blocks=1, backend="cpu") as model:
        assert isinstance(model.runtime, wm.Runtime)
        close(model(X, timeout=WAIT), dense(first, np.tanh))
        model.replace_weights(source=Path("second.safetensors"), timeout=WAIT, activation="tanh", layers=None)
        close(model(X, timeout=WAIT), dense(second, np.tanh))
        for wrong in X.astype(np.float64), np.stack([X, X]):
            raises(wm.LayoutMismatchError, model, wrong, timeout=WAIT)
    steps = ["0", "relu", "leaky_relu", "sigmoid", "tanh", "silu", "gelu", "1", "softmax"]
    with wm.Model("first.safetensors", layers=steps, dtype="float16", backend="cpu") as model:
        assert abs(model(X, timeout=WAIT).sum() - 1) < 1e-3
    raises(wm.InvalidWeightsError, wm.Model, "first.safetensors", backend="cpu")
    raises(NO_GPU, wm.Model, "first.safetensors", activation="relu")
    program = wm.Program.from_model("first.safetensors", activation="none", dtype=np.float32)
    with wm.start(program, backend="cpu") as runtime:
        close(runtime.client("Step").call(X, timeout=WAIT), dense(first, lambda hidden: hidden))
    raises(wm.LayoutMismatchError, wm.start, BUILTIN.with_safetensors(path="first.safetensors"), backend="cpu")

    shapes = {"weight_ih_l0": [12, 4], "weight_hh_l0": [12, 3], "bias_ih_l0": [12], "bias_hh_l0": [12]}
    save("lstm.safetensors", {f"lstm.{name}": shape for name, shape in shapes.items()}, 3)
    model, out = wm.Model("lstm.safetensors", streams=2, backend="cpu"), np.zeros(3, np.float32)
    fresh = model(X, timeout=WAIT)
    assert not np.allclose(model(X, timeout=WAIT), fresh)
    model(X, out=out, stream=1, timeout=WAIT)
    close(out, fresh)
    model.reset(stream=1)
    close(asyncio.run(model.call_async(X, out=out, stream=1, timeout=WAIT)), fresh)
    model.reset()
    close(model(X, timeout=WAIT), fresh)
    raises(wm.OutOfRangeError, model, X, stream=2, timeout=WAIT)
    model.shutdown(timeout=WAIT)
    program = wm.Program.from_model(source="lstm.safetensors", layers=["lstm"], streams=2, grid_blocks=1)
    with wm.serve(program, "model.sock", backend="cpu"), wm.connect("model.sock") as runtime:
        close(runtime.client("StepStream").call({"input": X, "stream": 1}, timeout=WAIT), fresh)
        runtime.client("Reset").call(1, timeout=WAIT)
        record = np.array((X, 1), runtime.client("StepStream").input_dtype)[()]
        close(runtime.client("StepStream").call(record, timeout=WAIT), fresh)


def modules():
    import torch
    from torch import nn

    torch.manual_seed(0)
    lstm, gru = nn.LSTM(4, 8, 2), nn.GRU(8, 8)
    head = nn.Sequential(nn.Flatten(), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 8), nn.LeakyReLU(), nn.Dropout())
    head.extend([nn.SiLU(), nn.Tanh(), nn.ReLU(), nn.Identity(), nn.Sigmoid(), nn.Linear(8, 3), nn.Softmax(-1)])
    expected = head.eval()(gru(lstm(torch.tensor(X).repeat(3, 1))[0])[0]).detach().numpy()
    with wm.Model([lstm, gru, head], backend="cpu") as model:
        close(np.stack([model(X, timeout=WAIT) for _ in expected]), expected)
    raises(wm.UnsupportedError, wm.Model, nn.BatchNorm1d(4), backend="cpu")


def servers():
    raises(wm.UnavailableError, wm.connect, "gpu.sock")
    server = wm.serve(program=BUILTIN, socket="gpu.sock", lanes=2, backend="cpu", standby=True)
    with server, wm.connect(socket=Path("gpu.sock"), lanes=1) as runtime:
        total = runtime.client("Accumulate")
        assert isinstance(server, wm.Server) and total.call(7, timeout=WAIT) == 7
        until(lambda: server.status().standby_pid)
        status = server.status()
        assert isinstance(status, wm.ServerStatus) and status.health in ("serving", "parked", "stalled")
        assert status.client_pids == [os.getpid()] and status.failovers == 0 and status.last_failure is None
        raises(wm.NoLaneError, wm.connect, "gpu.sock", lanes=2)
        raises(wm.UnsupportedError, runtime.upload, X)
        raises(wm.DeniedError, runtime.replace, BUILTIN, WAIT)
        server.replace(program=BUILTIN, timeout=WAIT)

        if (child := os.fork()) == 0:
            code = 1
            try:
                signal.alarm(int(WAIT))
                raises(wm.ForkedError, total.call, 1, timeout=WAIT)
                with wm.connect("gpu.sock") as own:
                    client = own.client("Accumulate")
                    assert client.call(3, timeout=WAIT / 2) == 3
                code = 0
            finally:
                os._exit(code)
        ending = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert ending == 0, f"the forked client ended with {ending}"

        ticket = runtime.client("Spin").submit(5_000_000, timeout=WAIT)
        os.kill(server.status().gpu_pid, signal.SIGKILL)
        assert raises(wm.FailoverError, ticket.wait, WAIT).may_have_run
        assert total.call(1, timeout=WAIT) == 1
        until(lambda: server.status().failovers == runtime.stats().failovers == 1)
        assert isinstance(server.status().last_failure, str)
        runtime.shutdown(WAIT)
        server.shutdown(timeout=WAIT)
        assert not Path("gpu.sock").exists()


def command_line():
    def run(code, arguments):
        command = [sys.executable, "-m", "warpmail", *arguments.split()]
        done = subprocess.run(command, check=False, capture_output=True, text=True, timeout=2 * WAIT)
        assert done.returncode == code, done
        return done.stdout

    def check(command, backend, names, size):
        report = json.loads(run(0, f"{command} --backend {backend} --device 0 --samples 4 --rounds 2 --json"))
        assert (report["schema"], report["command"], report["backend"], report["failed"]) == (1, command, "cpu", [])
        assert all(isinstance(text, str) for text in [report["backend_reason"], report["device"], *report["warnings"]])
        rows = {(row["name"], row["pacing"]): row for row in report["rows"]}
        for row in (rows[name, pacing] for name in names for pacing in ("paused", "tight")):
            assert (row["bytes"], row["samples"], row["wrong"]) == (size, 4, 0)
            assert 0 < row["p50_us"] <= row["p99_us"] <= row["p999_us"] <= row["max_us"]
        assert any(row["name"] == "torch-graph" and row["left_out"] for row in report["left_out"])
        return {(ratio["name"], ratio["pacing"]): ratio for ratio in report["ratios"]}

    ratios = check("ping", "auto", ["mailbox", "python"], 48)
    for pacing in "paused", "tight":
        assert all(ratios["python / mailbox", pacing][field] > 0 for field in ("p50", "p99", "p999"))
    if HAS_TORCH:
        check("lstm", "cpu", ["python", "python-float32"], 512)
    else:
        run(1, "lstm --backend cpu")
    assert "mailbox" in run(0, "ping --backend cpu --samples 2 --rounds 1")
    assert "--json" in run(0, "--help") and "--json" in run(0, "-h")
    run(1, "ping --backend cuda")
    run(2, "ping --samples 0")
    run(2, "")


if __name__ == "__main__":
    # Some calls, such as `connect` and `reset`, take no timeout.
    faulthandler.dump_traceback_later(180, exit=True)
    # Whatever needs a GPU then fails in the same way on every machine.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    records, handler = [], logging.Handler()
    handler.emit = records.append
    logging.getLogger("warpmail").addHandler(handler)
    logging.getLogger("warpmail").setLevel(logging.DEBUG)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for part in errors, calls, lanes, settings, programs, models, servers, command_line:
            part()
        if HAS_TORCH:
            modules()
    until(lambda: records)
    print("ok" if HAS_TORCH else "ok, without the parts that need PyTorch")
