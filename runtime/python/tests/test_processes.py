import json
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
import warpmail


def step_in_a_worker(socket, number):
    with warpmail.connect(socket) as runtime:
        return runtime.client("Step").call(np.full(2, number, "f4")).tolist()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_workers_share_one_served_model(backend, tmp_path, method):
    layer, socket = torch.nn.Linear(2, 1, bias=False), tmp_path / "socket"
    torch.nn.init.ones_(layer.weight)
    with (
        warpmail.serve(warpmail.Program.from_model(layer), socket, backend=backend) as server,
        multiprocessing.get_context(method).Pool(2) as pool,
    ):
        assert pool.starmap(step_in_a_worker, [(socket, number) for number in range(4)]) == [[0], [2], [4], [6]]
        torch.nn.init.constant_(layer.weight, 2)
        server.replace(warpmail.Program.from_model(layer))
        assert pool.apply(step_in_a_worker, (socket, 1)) == [4]
        with pytest.raises(warpmail.UnavailableError, match="no server answers"):
            pool.apply(step_in_a_worker, (tmp_path / "other", 1))
    assert not socket.exists()


def test_a_client_outlives_its_gpu_process(backend, tmp_path):
    with warpmail.serve(warpmail.Program.builtin(), tmp_path / "socket", backend=backend) as server:
        runtime = warpmail.connect(tmp_path / "socket")
        assert runtime.client("Accumulate").call(5) == 5 and server.status().client_pids == [os.getpid()]
        ticket = runtime.client("Spin").submit(5_000_000)
        os.kill(server.status().gpu_pid, signal.SIGKILL)
        with pytest.raises(warpmail.FailoverError) as raised:
            ticket.wait()
        assert pickle.loads(pickle.dumps(raised.value)).may_have_run
        assert runtime.client("Accumulate").call(1) == runtime.stats().failovers == 1


def test_a_supervised_runtime_ends_a_stuck_handler(backend):
    with warpmail.start(warpmail.Program.builtin(), backend=backend, supervised=True, kill_after=0.3) as runtime:
        with pytest.raises(warpmail.StuckError, match="`Spin`"):
            runtime.client("Spin").call(20_000_000)
        assert runtime.client("Accumulate").call(1) == 1


LEAVING = {
    "at_the_end": ("", 0),
    "by_exit": ("raise SystemExit(3)", 3),
    "with_requests": ("tickets = [runtime.client('Spin').submit(1000) for _ in range(100)]", 0),
    "with_a_waiting_thread": (
        """
import threading
def call():
    try:
        while True: runtime.client('Spin').call(100)
    except warpmail.StoppedError: pass
threading.Thread(target=call, daemon=True).start()""",
        0,
    ),
    "in_a_cycle": ("kept = [runtime, runtime.mapped_buffer(9, 'u1')]; kept.append(kept)", 0),
}


@pytest.mark.parametrize("way", LEAVING)
def test_leaving_with_a_runtime_alive_is_clean(python, way):
    assert python(*LEAVING[way]) == ""


def test_a_forked_child_is_refused_and_leaves_its_parents_runtime_alone(python):
    script = """
import os, warnings
warnings.simplefilter("ignore")
total = runtime.client("Accumulate")
if os.fork() == 0:
    try:
        total.call(1)
    except warpmail.ForkedError:
        print("refused")
else:
    os.wait()
    print(total.call(2))
"""
    assert python(script) == "refused\n2\n"


def test_forked_children_inherit_no_sleeper_of_their_parents(python, backend, tmp_path):
    script = f"""
import os, signal, warnings
warnings.simplefilter("ignore")
path, builtin = {str(tmp_path / "socket")!r}, warpmail.Program.builtin()
server = warpmail.serve(builtin, path, backend={backend!r}, lanes=16)
for _ in range(12):
    sleepers = [warpmail.connect(path) for _ in range(4)]
    sleepers.pop(0).shutdown()
    for _ in range(5):
        if os.fork() == 0:
            signal.alarm(10)
            with warpmail.connect(path) as own:
                own.client("Spin").call(300)
            os._exit(0)
        assert os.wait()[1] == 0
print("done")
"""
    assert python(script) == "done\n"


def test_the_benchmark_prints_its_rows(backend):
    command = [sys.executable, "-m", "warpmail", "ping", "--backend", backend, "--samples", "101", "--json"]
    report = json.loads(subprocess.run(command, capture_output=True, check=True, timeout=100).stdout)
    names = ["mailbox", "python"] + ["torch-graph"] * (backend == "cuda")
    assert [(row["name"], row["samples"], row["wrong"]) for row in report["rows"]] == [(n, 101, 0) for n in names] * 2
    assert report["schema"] == 1 and report["ratios"][0]["name"] == "python / mailbox"
