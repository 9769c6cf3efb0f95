"""Which of the user's environment variables a sandbox gets. Those that look secret stay outside."""

import os
import re
from collections.abc import Collection, Mapping

from proxy.config import Secrets
from proxy.launch.nearby_secrets import in_variable
from proxy.policy.secrets.names import NameKind, classify
from proxy.policy.secrets.scanner import Scanner

# These name what a sandbox does not have, or hold the logins that only zdrgate may use.
_USELESS = re.compile(
    r"SSH_A\w+|DBUS_\w+|(WAYLAND_)?DISPLAY|XAUTHORITY|XDG_RUNTIME_DIR|DOCKER_HOST|GPG_AGENT_INFO"
    r"|TMPDIR|OPENCODE_AUTH_CONTENT|GOOGLE_APPLICATION_CREDENTIALS|OPENROUTER_API_KEY|ZDRGATE_\w+"
)
# OpenCode's own settings, its server's password among them, and what the launcher replaces.
_NEEDED = re.compile(r"OPENCODE_(?!API_KEY)\w+|(?i:(https?|all)_proxy)")
_IS_A_SWITCH = re.compile(r"|[01]|true|false|yes|no|on|off", re.IGNORECASE)
_GIT_SETTINGS = re.compile(r"GIT_CONFIG_(COUNT|KEY_\d+|VALUE_\d+)")


class Variables:
    def __init__(self, env: Mapping[str, str], lent: Collection[str]) -> None:
        scanner = Scanner(Secrets(), b"")
        judged = (n for n in env if not (_USELESS.fullmatch(n) or _NEEDED.fullmatch(n)))
        secret = {name for name in judged if _looks_secret(scanner, name, env[name])}
        self.lent_secrets = sorted(secret.intersection(lent))
        self._secret = secret.difference(lent)
        if any(map(_GIT_SETTINGS.fullmatch, self._secret)):  # git fails if one of them is missing
            self._secret.update(filter(_GIT_SETTINGS.fullmatch, env))

    def inside(self, env: Mapping[str, str]) -> dict[str, str]:
        return {n: v for n, v in env.items() if not (n in self._secret or _USELESS.fullmatch(n))}

    def notes(self) -> list[str]:
        if not (names := sorted(self._secret)):
            return []
        fix = f'to lend one: sandbox.variables = ["{names[0]}"]'
        return [f"left out, since they look secret: {', '.join(names)}; {fix}"]


def _looks_secret(scanner: Scanner, name: str, value: str) -> bool:
    is_named = classify(name) not in (None, NameKind.VAGUE) or name == "AWS_ACCESS_KEY_ID"
    is_plain = _IS_A_SWITCH.fullmatch(value) or (value.startswith("/") and os.path.exists(value))
    return not is_plain and (is_named or bool(in_variable(scanner, name, value)))
