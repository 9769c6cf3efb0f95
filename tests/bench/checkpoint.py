"""python -m tests.bench.checkpoint CLONE: how long a checkpoint holds a call. It edits CLONE."""

import asyncio
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from types import SimpleNamespace

from tests.support.product import Checkpoints, Outcome, Record, Sessions


async def main(clone):
    with tempfile.TemporaryDirectory() as state:
        keeper, waits = Checkpoints(Path(state), clone), []
        with keeper.kept(print, print):
            for turn in range(8):
                (clone / f"notes-{turn}.md").write_text(str(time.time()))
                began = time.perf_counter()
                await keeper.before_calls(SimpleNamespace(session=Sessions().get("s")))
                waits.append(time.perf_counter() - began)
                keeper.on_record(Record(outcome=Outcome.OK))
                await asyncio.sleep(2)
    print(f"the first, from the start: {waits[0]:.2f} s; later ones: {median(waits[1:]):.3f} s")


asyncio.run(main(Path(sys.argv[1]).resolve()))
