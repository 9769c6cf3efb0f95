"""The secrets that the agent is likeliest to come across: its variables, and `.env` files."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from proxy.config import Secrets
from proxy.lenient_json import well_formed
from proxy.policy.secret_files import is_env_file
from proxy.policy.secrets.masking import is_distinctive
from proxy.policy.secrets.scanner import Scanner
from proxy.policy.secrets.values import is_example, looks_random

_PLACES = (".env*", "*/.env*", "apps/*/.env*", "packages/*/.env*")
_TEMPLATES = (".sample", ".template", ".dist", ".example")
_LONG_VALUE = re.compile(r"""=\s?["']?([\w+/=-]{20,})["']?\s*$""", re.MULTILINE)
_MAX_FILES, _MAX_FILE_BYTES = 64, 2**18


def find(config: Secrets, env: Mapping[str, str], project: Path) -> tuple[str, ...]:
    scanner, files = Scanner(config, b""), list(_env_files(project))
    variables = [well_formed(f'{name}="{value}"') for name, value in env.items()]
    values = [text[start:end] for text in variables + files for start, end, _ in scanner.find(text)]
    # In such a file, a random string needs no telling name.
    unnamed = (value for text in files for value in _LONG_VALUE.findall(text))
    values += [value for value in unnamed if looks_random(value) and not is_example(value)]
    return tuple(dict.fromkeys(filter(is_distinctive, values)))


def _env_files(project: Path) -> Iterator[str]:
    for file in islice((file for place in _PLACES for file in project.glob(place)), _MAX_FILES):
        with suppress(OSError):
            is_real = is_env_file(file.name) and file.suffix not in _TEMPLATES
            if is_real and file.is_file() and file.stat().st_size <= _MAX_FILE_BYTES:
                yield file.read_text(encoding="utf-8-sig", errors="replace")
