"""`WARPMAIL_TEST_BACKEND=cuda` runs the tests on a GPU, with `WARPMAIL_TEST_PTX` as the folder of the tests' PTX.

On the CPU, `WARPMAIL_TEST_SERVER` is the path of `serve-bindings`. Tests marked `gpu` are left out there.
"""

import faulthandler
import os
import subprocess
import sys
from pathlib import Path

import pytest
import warpmail

BACKEND = os.environ.get("WARPMAIL_TEST_BACKEND", "cpu")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU")


def pytest_collection_modifyitems(config, items):
    left_out = [item for item in items if item.get_closest_marker("gpu") and BACKEND != "cuda"]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(autouse=True)
def _deadline():
    faulthandler.dump_traceback_later(120, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def backend():
    return BACKEND


@pytest.fixture
def builtin():
    with warpmail.start(warpmail.Program.builtin(), backend=BACKEND, slots=4) as runtime:
        yield runtime


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    """One that has `tests/programs/bindings.rs`."""
    if BACKEND == "cuda":
        with warpmail.start(warpmail.Program.from_ptx(Path(os.environ["WARPMAIL_TEST_PTX"], "bindings.ptx"))) as own:
            yield own
        return
    socket = tmp_path_factory.mktemp("server") / "socket"
    command = [os.environ["WARPMAIL_TEST_SERVER"], socket]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout.readline() == b"serving\n"
        with warpmail.connect(socket) as connected:
            yield connected


@pytest.fixture
def python():
    """Runs a script in a new interpreter, with `runtime` started, and returns what it printed."""

    def run(script, status=0):
        # A busy machine rightly causes that warning.
        start = (
            "import logging\nlogging.getLogger('warpmail').addFilter(lambda line: 'stalled' not in line.getMessage())\n"
        )
        start += f"import warpmail\nruntime = warpmail.start(warpmail.Program.builtin(), backend={BACKEND!r})\n"
        ended = subprocess.run(
            [sys.executable, "-c", start + script], check=False, capture_output=True, text=True, timeout=60
        )
        assert (ended.returncode, ended.stderr) == (status, ""), ended.stderr
        return ended.stdout

    return run
