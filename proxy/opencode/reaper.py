"""Outlives `zdrgate run` just long enough to end all that it started, if it is killed.

Run as a script, with the run's mark. Its standard input closes when zdrgate is gone.
"""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress

VARIABLE = "UNDER_ZDRGATE"  # which every process of a run inherits


def kill_orphans(is_ours: Callable[[Mapping[str, str]], bool]) -> None:
    """What a command left in the background has no parent, and is known only by its variables."""
    import psutil  # only now, so that waiting costs next to nothing

    everyone = psutil.process_iter(["environ"])
    doomed = [each for each in everyone if is_ours(each.info["environ"] or {})]
    for parent in list(doomed):
        with suppress(psutil.Error):
            doomed += parent.children(recursive=True)
    for process in doomed:
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    sys.stdin.read()
    for _ in range(3):  # one that is killed may just have started another
        kill_orphans(lambda env: env.get(VARIABLE) == sys.argv[1])
