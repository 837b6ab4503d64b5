"""What a process has once for all its runtimes: a thread that logs their lines, and a clean exit."""

import atexit
import logging
import os
import threading
import weakref

from . import _errors, _native

_LOOK_SECONDS = 0.2
_EXIT_SECONDS = 1.0

_logger = logging.getLogger("warpmail")
_handlers_logger = logging.getLogger("warpmail.handler")
_logging_pid = 0
_servers: weakref.WeakSet[_native.Server] = weakref.WeakSet()


def _log(seconds: float) -> None:
    least = min(_logger.getEffectiveLevel(), _handlers_logger.getEffectiveLevel(), 255)
    for level, target, text in _native.take_logs(least, seconds):
        (_handlers_logger if target == "warpmail::handler" else _logger).log(level, "%s", text)


def _keep_logging() -> None:
    while True:
        _log(_LOOK_SECONDS)


def flush_logs() -> None:
    """Logs the lines so far, and passes the loggers' levels on."""
    _log(0)


def start_logging() -> None:
    global _logging_pid
    flush_logs()
    if _logging_pid != os.getpid():
        _logging_pid = os.getpid()
        threading.Thread(target=_keep_logging, name="warpmail-log", daemon=True).start()


def stop_at_exit(server: _native.Server) -> None:
    _servers.add(server)


@atexit.register
def _stop_all() -> None:
    everything: list[_native.Runtime | _native.Server] = [*_native.running(), *_servers]
    for running in everything:
        try:
            running.shutdown(_EXIT_SECONDS)
        except _errors.ForkedError:
            pass
        except _errors.Error as error:
            _logger.warning("at exit: %s", error)
    if _logging_pid == os.getpid():
        flush_logs()
