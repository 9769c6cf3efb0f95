"""The one rule for where work runs: what may take long leaves the event loop to the streams.

Each step of a request or a reply comes through here, and goes to a pool of threads if its input is
over 2 KiB. Python cannot switch threads inside one search or parse, so a long text is taken in
pieces, and each parser has a budget of work. The ledger and the log have a thread each.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from proxy.lenient_json import expecting_large_values
from proxy.server.wire import LARGE_BYTES

QUICK_BYTES = 2048  # little enough that even the slowest parser is done at once
_THREADS = ThreadPoolExecutor(16, "worker")  # so many that a few slow requests hold up no other

T = TypeVar("T")


async def run(work: Callable[[], T], size: int, quick_up_to: int = QUICK_BYTES) -> T:
    """`size` is that of its input. Even if cancelled, this returns only when the work has."""
    if size <= quick_up_to:
        return work()
    job = _THREADS.submit(expecting_large_values()(work) if size > LARGE_BYTES else work)
    done = asyncio.wrap_future(job)
    try:
        return await asyncio.shield(done)
    except asyncio.CancelledError:
        job.cancel()
        await wait_ignoring_cancel(done)  # its caller holds a lock, and must record what it did
        raise


async def wait_ignoring_cancel(future: asyncio.Future[T]) -> None:
    """Returns when it is done, whatever becomes of it or of this task."""
    while not future.done():
        with suppress(asyncio.CancelledError, Exception):
            await asyncio.shield(future)
