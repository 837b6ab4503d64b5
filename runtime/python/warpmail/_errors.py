"""An exception for each kind of error, with the names of Rust's `ErrorKind`."""

import builtins
from typing import Any


class Error(Exception):
    """Anything that warpmail refuses, or that a request fails with.

    It has `may_have_run`, `handler_code`, `handler_error` and `reply`, which docs/python.md describes.
    """

    may_have_run: bool = False
    """Whether the request may have started. If not, it never will, and is safe to send again."""
    handler_code: int | None = None
    """The code that the handler failed with."""
    handler_error: Any = None
    """The handler's own error, if its operation declares one."""
    reply: Any = None
    """A reply that did not fit `out`."""


class NoDriverError(Error):
    """No NVIDIA driver could be loaded."""


class DriverTooOldError(Error):
    """The driver is older than 550."""


class NoDeviceError(Error):
    """There is no GPU with that ordinal."""


class UnsupportedError(Error):
    """This GPU, host or backend cannot do what was asked."""


class InvalidSettingError(Error, ValueError):
    """A setting is out of range, or cannot work here."""


class TooManyLanesError(Error):
    """More blocks were asked for than can be resident at once."""


class InvalidProgramError(Error):
    """The program could not be compiled or initialised, or needs more than the GPU has."""


class RebuildError(Error):
    """The program was built for another version of warpmail."""


class LayoutMismatchError(Error, TypeError, ValueError):
    """The host and the program disagree about a type."""


class UnknownOperationError(Error, LookupError):
    """The program has no such operation."""


class DriverError(Error):
    """A driver call failed."""


class OutOfResourcesError(Error):
    """The system could not give memory or a thread."""


class TooLargeError(Error, ValueError):
    """A request or a reply is over the limit, or a buffer's size overflows."""


class PoolFullError(Error):
    """A buffer does not fit under its pool's limit."""


class InvalidShapeError(Error, ValueError):
    """A pitch is below the width, or two shapes do not match."""


class OutOfRangeError(Error, ValueError):
    """A rectangle or a range reaches outside its buffer, or a model has no such stream."""


class InvalidBufferError(Error, ValueError):
    """A buffer cannot be used that way: it is read-only, an array, or overlaps one that is written."""


class WrongRuntimeError(Error):
    """A buffer or a client belongs to another runtime."""


class FullError(Error):
    """Every slot is in use."""


class TicketsExhaustedError(Error):
    """Every slot holds a reply that nobody collects, so waiting would never end."""


class NoLaneError(Error):
    """No lane is free for this client, here or on its server."""


class TimeoutError(Error, builtins.TimeoutError):
    """The time limit passed."""


class CancelledError(Error):
    """The request was cancelled: before it ran, or by its handler giving up."""


class HandlerError(Error):
    """The handler returned an error."""


class PanickedError(Error):
    """The handler panicked, or ran out of stack."""


class StoppedError(Error):
    """The runtime was shut down or killed."""


class StuckError(Error):
    """A handler did not return in time for a shutdown or a kill, or a server has ended it."""


class FaultedError(Error):
    """The GPU faulted."""


class ForkedError(Error):
    """The runtime, or CUDA itself, belongs to the process from which this one was forked."""


class SpentError(Error):
    """The ticket has already given its outcome."""


class ResetError(Error):
    """The application reset the device, with `cudaDeviceReset` or `cuDevicePrimaryCtxReset`."""


class InvalidMessageError(Error, ValueError):
    """A message holds what its type does not allow, such as a `bool` of 2 or an enum's unknown tag."""


class InvalidWeightsError(Error, ValueError):
    """Weights are missing, or cannot be read or stored."""


class FailoverError(Error):
    """A server's GPU process ended while it had the request, which may have run."""


class UnavailableError(Error, ConnectionError):
    """No server is there, it has gone, or it is backing off from a program that keeps failing."""


class DeniedError(Error, PermissionError):
    """The server does not let this user, or this client, do that."""


class HandshakeError(Error):
    """The client and the server speak different versions of the handshake, or one of them spoke none."""
