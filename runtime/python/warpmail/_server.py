"""A server for other processes."""

import os
from typing import Any, NamedTuple, Self

from . import _native, _process
from ._program import Program


class ServerStatus(NamedTuple):
    """What a server is doing, and for whom."""

    health: str
    client_pids: list[int]
    gpu_pid: int | None
    standby_pid: int | None
    failovers: int
    last_failure: str | None


class Server:
    """Serves one program to the processes that `connect`, from `serve`. It stops as a `Runtime` does."""

    def __init__(self, native: _native.Server) -> None:
        self._native = native
        _process.stop_at_exit(native)

    def status(self) -> ServerStatus:
        """A snapshot."""
        return ServerStatus(*self._native.status())

    def replace(self, program: Program, timeout: float | None = 60.0) -> None:
        """Switches to another program, or to the same with other weights, while clients stay connected."""
        self._native.replace(Program._native_of(program), timeout)

    def shutdown(self, timeout: float | None = 5.0) -> None:
        """Removes the socket, lets accepted requests finish, and ends the GPU processes."""
        self._native.shutdown(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()


def serve(program: Program, socket: str | os.PathLike[str], *, lanes: int = 4, **settings: Any) -> Server:
    """Serves `program` at `socket`, to clients that have that many `lanes` in all, one each by default.

    The kernel runs in a child, so this process needs no CUDA and can go on to fork.
    """
    _process.start_logging()
    return Server(_native.serve(Program._native_of(program), socket, {"lanes": lanes, **settings}))
