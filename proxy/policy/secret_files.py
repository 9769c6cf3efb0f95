"""Files that usually hold secrets, by their names."""

import re

_LONGEST_PATH = 4096
_ENV = re.compile(r"\.env(\..*)?", re.DOTALL)
_CREDENTIAL_NAME = re.compile(
    r"id_(rsa|dsa|ecdsa|ed25519)(?!.*\.pub$).*|.*\.(pem|key|p12|pfx|ppk|jks|keystore|kdbx)"
    r"|[._]netrc|\.npmrc|\.pypirc|\.pgpass|\.git-credentials|\.envrc|.+\.env|credentials(\.json)?"
)
_CREDENTIAL_PLACE = re.compile(
    r"(^|/)(\.(ssh|aws|gnupg|kube|azure)|\.config/(gcloud|gh)|run/secrets)(/|$)(?!.*\.pub$)"
    r"|(\.docker/config\.json|opencode/auth\.json|/etc/shadow|/proc/[^/]+/environ)$"
)


def _spelled_plainly(path: str) -> str:
    return path.lower().replace("\\", "/").rstrip("/")


def _name(path: str) -> str:
    """Windows ignores a trailing dot or space, and what follows a colon names a stream."""
    name = re.sub(r"^[a-z]:", "", _spelled_plainly(path).rpartition("/")[2])
    return name.partition(":")[0].rstrip(". ")


def is_env_file(path: str) -> bool:
    name = _name(path)
    return name != ".env.example" and bool(_ENV.fullmatch(name))


def is_secret_file(path: str) -> bool:
    path = path[-_LONGEST_PATH:]
    return bool(
        is_env_file(path)
        or _CREDENTIAL_NAME.fullmatch(_name(path))
        or _CREDENTIAL_PLACE.search(_spelled_plainly(path))
    )
