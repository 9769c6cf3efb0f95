"""The `restore` command."""

import os
from pathlib import Path

from proxy.checkpoints.restoring import Restorer
from proxy.cli.manage import confirm
from proxy.git import project_root
from proxy.reasons import UserError, printable, say


def restore(state_dir: Path, paths: list[Path], *, is_sure: bool) -> int:
    """The exit code."""
    root = project_root(Path.cwd().resolve())
    try:
        restorer = Restorer(state_dir, root)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read the checkpoints of {root}: {error}") from None
    if not restorer.checkpoints:
        raise UserError(f"there is no checkpoint of {root}; go to where the run began")
    names = [os.path.relpath(path.absolute().parent.resolve() / path.name, root) for path in paths]
    named = (each for name in names for each in restorer.of_path(name))
    found = named if names else restorer.of_losses()
    if not (repairs := {each.description: each.make for each in found}):
        print("No checkpoint has another version of that." if names else "Nothing was lost.")
        return 0
    print("This would bring back:", *(printable(each, 1000) for each in repairs), sep="\n  ")
    if not confirm("Go on?", is_sure=is_sure):
        return 0
    failures = 0
    for description, make in repairs.items():
        try:
            print(printable("; ".join(filter(None, [f"Restored {description}", make()])), 2000))
        except OSError as error:
            say(f"{description} was not restored: {error.strerror}")
            failures += 1
    restorer.save()
    return int(failures > 0)
