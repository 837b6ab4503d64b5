import asyncio
import gc
import os
import signal
import threading
import time

import pytest
import warpmail


def test_tickets_and_lanes(backend):
    with warpmail.start(warpmail.Program.builtin(), backend=backend, lanes=2, slots=2) as runtime:
        total = runtime.client("Accumulate").take_lane()
        busy = total.sibling("Spin").submit(200_000)
        ticket = total.submit(2)
        with pytest.raises(warpmail.FullError):
            total.submit(3, timeout=0)
        for timeout in (0, 0.001):
            with pytest.raises(warpmail.TimeoutError):
                ticket.wait(timeout)
        assert (ticket.wait(), busy.wait(), total.call(3)) == (2, None, 5)
        with pytest.raises(warpmail.SpentError):
            ticket.wait()
        assert runtime.client("Accumulate").call(1) == 1
        with pytest.raises(ValueError, match="`timeout` is -1"):
            total.call(1, timeout=-1)
    assert runtime.health() == "stopped"
    with pytest.raises(warpmail.StoppedError):
        total.call(1)


def test_a_timeout_cancels_and_another_thread_can(runtime):
    with pytest.raises(TimeoutError) as raised:
        runtime.client("Wait").call(timeout=0.01)
    assert raised.value.may_have_run and runtime.client("Check").call(1, timeout=5) == 1
    ticket = runtime.client("Wait").submit()
    # It runs only because the wait releases the GIL.
    threading.Timer(0.05, ticket.cancel).start()
    with pytest.raises(warpmail.CancelledError):
        ticket.wait(5)


def test_ctrl_c_ends_each_kind_of_wait(runtime):
    def interrupted(wait):
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            wait()

    interrupted(runtime.client("Wait").call)
    assert runtime.client("Check").call(1, timeout=5) == 1
    ticket = runtime.client("Wait").submit()
    interrupted(ticket.wait)
    ticket.cancel()
    with pytest.raises(warpmail.CancelledError):
        ticket.wait(5)
    interrupted(runtime.recv_event)


def test_threads_share_a_client(builtin):
    total, replies = builtin.client("Accumulate"), []
    threads = [threading.Thread(target=lambda: replies.extend(total.call(1) for _ in range(500))) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(replies) == list(range(1, 4001))


def test_thousands_of_tasks_share_four_slots_and_one_descriptor(builtin):
    async def main():
        before = len(os.listdir("/proc/self/fd"))
        busy = builtin.client("Spin").submit(100_000)
        tasks = asyncio.gather(*(builtin.client("Accumulate").call_async(1) for _ in range(3000)))
        await asyncio.sleep(0.01)
        assert len(os.listdir("/proc/self/fd")) <= before + 1
        return await busy, sorted(await tasks)

    for first in (1, 3001):
        assert asyncio.run(main()) == (None, list(range(first, first + 3000)))


def test_awaiting_lets_other_tasks_run_and_giving_up_cancels(runtime):
    async def main():
        wait, check = runtime.client("Wait"), runtime.client("Check")
        with pytest.raises(warpmail.TimeoutError) as raised:
            await wait.call_async(timeout=0.01)
        assert raised.value.may_have_run
        task = asyncio.ensure_future(wait.call_async())
        await asyncio.sleep(0.02)
        task.cancel()
        assert await check.call_async(1, timeout=5) == 1
        with pytest.raises(warpmail.HandlerError):
            await check.submit(-1)
        sleeper = asyncio.ensure_future(asyncio.sleep(0.01))
        while not sleeper.done():
            await check.call_async(1)

    asyncio.run(main())


def test_a_client_keeps_its_runtime_and_the_last_one_stops_it(backend):
    threads = lambda: len(os.listdir("/proc/self/task"))
    total = warpmail.start(warpmail.Program.builtin(), backend=backend).client("Accumulate")
    gc.collect()
    assert total.call(3) == 3
    running = threads()
    del total
    time.sleep(0.1)
    assert threads() < running


def test_timeouts_that_are_kept_hold_no_slot(builtin):
    async def main():
        spin = builtin.client("Spin")
        errors = await asyncio.gather(
            *(spin.call_async(30_000, timeout=0.001) for _ in range(4)), return_exceptions=True
        )
        assert all(isinstance(error, TimeoutError) for error in errors)
        assert await builtin.client("Accumulate").call_async(1, timeout=30) == 1

    asyncio.run(main())


def test_two_tasks_that_await_one_ticket_both_end(builtin):
    async def main():
        ticket = builtin.client("Spin").submit(30_000)
        both = asyncio.gather(asyncio.ensure_future(ticket), asyncio.ensure_future(ticket), return_exceptions=True)
        assert {type(outcome) for outcome in await asyncio.wait_for(both, 30)} == {type(None), warpmail.SpentError}

    asyncio.run(main())
