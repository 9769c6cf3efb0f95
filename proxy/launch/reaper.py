"""Outlives `zdrgate run` just long enough to end all that it started, if it is killed.

Run as a script, with the run's mark. Its standard input closes when zdrgate is gone.
"""

import sys
from contextlib import suppress

VARIABLE = "UNDER_ZDRGATE"  # which every process of a run inherits


def end_all(mark: str) -> None:
    import psutil  # only now, so that waiting costs next to nothing

    for _ in range(3):  # one that is killed may just have started another
        for process in psutil.process_iter(["environ"]):
            if (process.info["environ"] or {}).get(VARIABLE) == mark:
                with suppress(psutil.Error):
                    for each in (process, *process.children(recursive=True)):
                        each.kill()


if __name__ == "__main__":
    sys.stdin.read()
    end_all(sys.argv[1])
