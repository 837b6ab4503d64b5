"""Call the GPU in microseconds, through a resident kernel instead of a launch.

import warpmail

with warpmail.start(warpmail.Program.builtin(), backend="cpu") as runtime:
    print(runtime.client("Accumulate").call(7))
"""

from . import _awaiting, _native
from ._errors import (
    CancelledError,
    DeniedError,
    DriverError,
    DriverTooOldError,
    Error,
    FailoverError,
    FaultedError,
    ForkedError,
    FullError,
    HandlerError,
    HandshakeError,
    InvalidBufferError,
    InvalidMessageError,
    InvalidProgramError,
    InvalidSettingError,
    InvalidShapeError,
    InvalidWeightsError,
    LayoutMismatchError,
    NoDeviceError,
    NoDriverError,
    NoLaneError,
    OutOfRangeError,
    OutOfResourcesError,
    PanickedError,
    PoolFullError,
    RebuildError,
    ResetError,
    SpentError,
    StoppedError,
    StuckError,
    TicketsExhaustedError,
    TimeoutError,
    TooLargeError,
    TooManyLanesError,
    UnavailableError,
    UnknownOperationError,
    UnsupportedError,
    WrongRuntimeError,
)
from ._model import Model
from ._native import Client, DeviceBuffer, Ticket
from ._program import Program
from ._runtime import Runtime, Stats, connect, start
from ._server import Server, ServerStatus, serve

__all__ = [
    "CancelledError",
    "Client",
    "DeniedError",
    "DeviceBuffer",
    "DriverError",
    "DriverTooOldError",
    "Error",
    "FailoverError",
    "FaultedError",
    "ForkedError",
    "FullError",
    "HandlerError",
    "HandshakeError",
    "InvalidBufferError",
    "InvalidMessageError",
    "InvalidProgramError",
    "InvalidSettingError",
    "InvalidShapeError",
    "InvalidWeightsError",
    "LayoutMismatchError",
    "Model",
    "NoDeviceError",
    "NoDriverError",
    "NoLaneError",
    "OutOfRangeError",
    "OutOfResourcesError",
    "PanickedError",
    "PoolFullError",
    "Program",
    "RebuildError",
    "ResetError",
    "Runtime",
    "Server",
    "ServerStatus",
    "SpentError",
    "Stats",
    "StoppedError",
    "StuckError",
    "Ticket",
    "TicketsExhaustedError",
    "TimeoutError",
    "TooLargeError",
    "TooManyLanesError",
    "UnavailableError",
    "UnknownOperationError",
    "UnsupportedError",
    "WrongRuntimeError",
    "connect",
    "serve",
    "start",
]

_native.set_awaiter(_awaiting.outcome)
