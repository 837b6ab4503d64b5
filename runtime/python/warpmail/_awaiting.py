"""Awaiting a ticket on asyncio. A loop has one descriptor, however many of its tasks wait."""

import asyncio
import itertools
import weakref
from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

from . import _errors
from ._native import Bell, Ticket


class _Sleepers:
    """The tasks of one loop that a runtime's thread is to wake."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.bell = Bell()
        self.numbers = itertools.count()
        self.futures: dict[int, asyncio.Future[None]] = {}
        self.of_tickets: dict[Ticket, set[int]] = {}
        loop.add_reader(self.bell.fileno(), lambda: self.wake(self.bell.take()))

    def wake(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            future = self.futures.get(number)
            if future is not None and not future.done():
                future.set_result(None)

    async def sleep(self, number: int) -> None:
        self.futures[number] = asyncio.get_running_loop().create_future()
        try:
            await self.futures[number]
        finally:
            del self.futures[number]


_of_loops: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Sleepers] = weakref.WeakKeyDictionary()


async def _until_over(ticket: Ticket, out: NDArray[Any] | None) -> Any:
    loop = asyncio.get_running_loop()
    sleepers = _of_loops.get(loop) or _of_loops.setdefault(loop, _Sleepers(loop))
    number = next(sleepers.numbers)
    others = sleepers.of_tickets.setdefault(ticket, set())
    others.add(number)
    try:
        while True:
            is_over, value = ticket._poll(sleepers.bell, number, out)
            if is_over:
                return value
            await (sleepers.sleep(number) if value is None else asyncio.sleep(value))
    finally:
        # A ticket wakes only the task that has polled it last.
        others.remove(number)
        sleepers.wake(others)
        if not others:
            del sleepers.of_tickets[ticket]


async def outcome(ticket: Ticket, out: NDArray[Any] | None, timeout: float | None, owns: bool) -> Any:
    """The ticket's reply. A caller that `owns` the request cancels it by giving up."""
    try:
        if timeout is None:
            return await _until_over(ticket, out)
        async with asyncio.timeout(timeout):
            return await _until_over(ticket, out)
    except _errors.Error:
        raise
    except TimeoutError:
        fate = "is cancelled, but may have run" if ticket._is_sent else "was not sent"
        error = _errors.TimeoutError(f"no reply came within {timeout} s, and the request {fate}")
        error.may_have_run = ticket._is_sent
        raise error from None
    finally:
        if owns:
            ticket._abandon()
