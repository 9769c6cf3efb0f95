"""The `user` command."""

import hashlib
import os
import re
import secrets
import sys
from contextlib import suppress

from proxy import settings
from proxy.config import USER_NAME
from proxy.reasons import UserError


def new_user(name: str) -> None:
    """The token goes to standard error, so that the rest can be appended to the config."""
    if not re.fullmatch(USER_NAME, name):
        raise UserError("a user's name is up to 64 letters, digits and any of _ . @ -")
    if _is_being_added_twice(name):
        raise UserError(f"the config has {name} already; for a new token, delete that entry first")
    token = f"zg_{secrets.token_urlsafe(24)}"
    print(f'\n[users."{name}"]\ntoken_sha256 = "{hashlib.sha256(token.encode()).hexdigest()}"')
    print("Once the config has a user, every client of `serve` needs a token.", file=sys.stderr)
    print(f"The token of {name}, which is not shown again: {token}", file=sys.stderr)


def _is_being_added_twice(name: str) -> bool:
    """TOML forbids that, and the file would no longer load."""
    with suppress(UserError, OSError):
        loaded = settings.load()
        if loaded.file and name in loaded.config.users:
            return os.path.samestat(loaded.file.stat(), os.fstat(sys.stdout.fileno()))
    return False
