"""Runs OpenCode under bubblewrap, with no network and almost no files of the user's.

Each process that we start gets a sandbox of its own, all of one layout: `files` says what is
mounted, `project` what in the project stays read-only, and `bridge` carries what connections there
are. `inside` is the little that runs in there before OpenCode does.
"""

import shutil
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from proxy.config import READ_ONLY
from proxy.launch.sandbox import files
from proxy.launch.sandbox.bridge import Bridge
from proxy.launch.sandbox.project import Project
from proxy.reasons import UserError
from proxy.settings import Settings

# Signals go to the whole group. bubblewrap must sit them out, or OpenCode would be killed with it.
_DEAF = ("/bin/sh", "-c", 'trap "" INT TERM HUP QUIT; exec "$@"', "-")
_ISOLATED = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL")
_APPARMOR = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


def why_not(env: Mapping[str, str]) -> str | None:
    """The cause and the fix, if there can be no sandbox here."""
    if sys.platform != "linux":
        way_out = "run zdrgate in WSL 2" if sys.platform == "win32" else "use the compose sidecar"
        return f"the sandbox needs Linux; {way_out}"
    if not (bwrap := shutil.which("bwrap", path=env.get("PATH"))):
        return "the sandbox needs bubblewrap; install it, as with: sudo apt install bubblewrap"
    command = [bwrap, *_ISOLATED, "--ro-bind", "/", "/", "--proc", "/proc", "/bin/sh", "-c", ":"]
    tried = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if not tried.returncode:
        return None
    fix = "allow user namespaces, or in a container use the compose sidecar"
    if _APPARMOR.exists() and _APPARMOR.read_text().strip() == "1":
        fix = "let AppArmor allow it, by enabling its bwrap-userns-restrict profile"
    return f"the sandbox cannot start ({tried.stderr.strip()[:200]}); {fix}"


class Sandbox:
    def __init__(self, settings: Settings, folder: Path, env: Mapping[str, str]) -> None:
        """Changes nothing yet. Raises UserError."""
        if problem := why_not(env):
            raise UserError(problem)
        read_only = settings.config.tools.profile == READ_ONLY
        self._bwrap = shutil.which("bwrap", path=env.get("PATH")) or "bwrap"
        self.project = Project(folder, env, writable=not read_only)
        self.layout = files.Layout(settings, self.project, env)
        self.bridge = Bridge(() if read_only else settings.config.sandbox.ports)

    def open(self, cleanup: AsyncExitStack) -> None:
        try:
            cleanup.enter_context(self.layout.prepared())
        except OSError as error:
            raise UserError(f"the sandbox cannot use {error.filename}: {error.strerror}") from None
        cleanup.push_async_callback(self.bridge.close)

    def start(
        self, command: Sequence[str | Path], env: Mapping[str, str], cwd: Path, **streams: Any
    ) -> "subprocess.Popen[bytes]":
        """In a session of its own, so that it cannot type into our terminal."""
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        source = Path(__file__).with_name("inside.py").read_text()
        ports = ",".join(map(str, self.bridge.lent))
        inside = [files.PYTHON, "-I", "-S", "-c", source, str(theirs.fileno()), ports, *command]
        with theirs:
            process = subprocess.Popen(
                [*_DEAF, self._bwrap, *_ISOLATED, *self.layout.options(cwd), *inside],
                env=self.layout.environment(env),
                start_new_session=True,
                pass_fds=[theirs.fileno()],
                **streams,
            )
        self.bridge.add(ours)
        return process
