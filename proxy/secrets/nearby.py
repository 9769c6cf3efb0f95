"""The secrets that the agent is likeliest to meet: its variables, and the project's settings.

To know a value is better than to guess at it: it is then masked wherever it turns up.
"""

import json
import re
import tomllib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from io import StringIO
from pathlib import Path

from dotenv.parser import parse_stream

from proxy import Env
from proxy.commands.output import Output
from proxy.commands.paths import Syntax, is_env_file, is_secret_file, name_of, syntax_of
from proxy.config import Secrets
from proxy.files import readings_of
from proxy.lenient_json import well_formed
from proxy.project.scan import ProjectScan
from proxy.project.watch import Watch, stamp_of
from proxy.reasons import Refusal
from proxy.secrets import MAX_VALUES, SecretKind, Span
from proxy.secrets import values as looks
from proxy.secrets.by_context import layout_of
from proxy.secrets.in_git import SecretsInGit
from proxy.secrets.known import KnownValues, meanings
from proxy.secrets.scanner import Scanner, by_pattern
from proxy.secrets.structure import may_be_secret
from proxy.secrets.values import NameKind, Place

_NOT_SETTINGS = re.compile(r"^(package|tsconfig|composer).*\.json$")
_SET_VALUES = Syntax.SETTINGS, Syntax.DATA, Syntax.SHELL
_SETTINGS_AS_CODE = re.compile(r"(config|settings|secrets?|credentials|local|env\b)[\w.-]*\.\w+$")
_VARIABLES = re.compile(r"\A(?>\s*#.*\n|\s*\n)*+(?:export )?\w+=")
_MEANT_TO_BE_SEEN = re.compile(r"(?i)(?!.*(secret|pass|private)).*(public|publishable|site_?key)")
_AN_ID = re.compile(r"[0-9a-f-]+|[0-9A-F-]+|.*/.*/.*/.*")  # a commit, a terminal's or a path
_MAX_FILES, _MAX_FILE_BYTES, _MAX_BYTES = 1000, 2**20, 8 * 2**20
_PARSERS: dict[str, Callable[[str], object]] = {".json": json.loads, ".toml": tomllib.loads}


class ProjectSecrets:
    """The `ProjectView`. It keeps up with the settings files, and forgets no value."""

    def __init__(self, config: Secrets, root: str) -> None:
        self._scanner, self._root = Scanner(config, b""), root
        self._known, self._watch, self.git = KnownValues(), Watch(), SecretsInGit(root)
        # A value that is too plain to seek anywhere is known by its whole line.
        self._lines, self._in_line = KnownValues(as_they_are=True), dict[str, tuple[int, int]]()
        self.patterns: list[re.Pattern[str]] = []  # of other projects that are within reach
        self._files: set[str] = set()
        self._seen: object = None
        self._words: set[str] = set()  # of the project's paths

    def refresh(self, scan: ProjectScan) -> None:
        changed = self._watch.changed()
        if self._seen != (seen := (scan, scan.version)):
            self._seen, every = seen, scan.public | scan.private | scan.links
            self._words = set(looks.words_of(" ".join({*" ".join(every).split("/")})))
            files = {path for path in every if _holds_settings(path)}
            files = set(_likeliest(path for path in files if _is_the_users(path, scan)))
            changed, self._files = changed | (files - self._files), files
        sources: dict[str, list[str]] = defaultdict(list)
        for path in _likeliest(changed & self._files):
            self._watch.add(path)
            with suppress(Refusal):  # those of a file that is all secrets are found when shown
                if len(self._known) + len(sources) < MAX_VALUES:
                    file = path.removeprefix(f"{self._root}/")
                    for value in self._values_in(file, self.text_of(path)):
                        sources[value].append(path)
        stamp = cache(stamp_of)
        for value, paths in sources.items():  # a copy is the younger, and a sample the older
            self.git.sources.setdefault(value, min(paths, key=stamp))
        self._known.add(sources)
        self._lines.add(list(self._in_line) if changed else ())

    def _values_in(self, file: str, text: str) -> Iterator[str]:
        if syntax_of(file) is Syntax.UNKNOWN and _VARIABLES.match(text):
            file = ".env"
        spans, found = self._scanner.find(output := Output(text, file)), list[str]()
        for span in spans:
            value, line = output.text[span.start : span.end], output.line_at(span.start)
            if span.is_certain and self._may_spread(value):
                found += meanings(value)
            elif len(whole := line.text.strip()) > len(value) + 3:
                self._in_line[whole] = (start := whole.rfind(value)), start + len(value)
        may_name_one = is_env_file(file) or re.search(looks.KEYWORDS, text.lower())
        for name, value in _named_values(Path(file), text) if may_name_one else ():
            found += _by_name(name, value, is_env=is_env_file(file))
        return (each for each in found if self._may_spread(each) and self._scanner.may_mask(each))

    def _may_spread(self, value: str) -> bool:
        """A password that is made of the project's own words stands all over it."""
        is_its_name = not re.search(r"\d\d", value) and self._words >= set(looks.words_of(value))
        return looks.is_distinctive(value) and not is_its_name

    def find(self, text: str) -> Iterator[Span]:
        yield from self._known.find(text)
        yield from by_pattern(self.patterns, text)
        for line in self._lines.find(text):
            start, end = self._in_line[text[line.start : line.end]]
            yield Span(line.start + start, line.start + end, SecretKind.KNOWN)

    def values(self) -> Collection[str]:
        return list(self._known)

    def text_of(self, path: str) -> str:
        with suppress(OSError, ValueError, RuntimeError):
            file = self.git.whole(path)
            if file.is_file() and file.stat().st_size <= _MAX_FILE_BYTES:
                return next(iter(readings_of(file.read_bytes())), "")
        return ""


def in_variables(config: Secrets, env: Env) -> tuple[str, ...]:
    scanner = Scanner(config, b"")
    values = (found for name, value in env.items() for found in in_variable(scanner, name, value))
    return tuple(dict.fromkeys(filter(looks.is_distinctive, values)))


def in_variable(scanner: Scanner, name: str, value: str) -> list[str]:
    """As with a password manager's session key, a random value needs no telling name."""
    value, name = well_formed(value), re.sub(r"_AUTH$", "_PASSWORD", name)
    line = well_formed(f"{name}={value}")
    spans = [span for span in scanner.find(Output(line, ".env")) if span.is_certain]
    found = [meant for span in spans for meant in sorted(meanings(line[span.start : span.end]))]
    tokens = re.findall(r"(?:^|(?<=[=, ]))[\w+-][\w+/-]{19,}=*(?=,|$)", value)
    random = [each for each in tokens if looks.is_jumbled(each) and not _AN_ID.fullmatch(each)]
    return found + _by_name(name, value, is_env=False) + random


def _named_values(file: Path, text: str) -> Iterator[tuple[str, str]]:
    """As the program that reads the file gets them. A template, or a broken file, has none."""
    with suppress(ValueError, RecursionError):
        if is_env_file(file.name):
            yield from ((each.key or "", each.value or "") for each in parse_stream(StringIO(text)))
        elif file.suffix in _PARSERS:
            yield from _strings_in(_PARSERS[file.suffix](text), "")


def _strings_in(node: object, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(node, str):
        yield name, node
    for inner in node if isinstance(node, list) else ():
        yield from _strings_in(inner, name)
    for key, inner in node.items() if isinstance(node, dict) else ():
        own = f"{name}_{key}" if (kind := looks.classify(key)) is NameKind.VAGUE else key
        # As a host's name does, in a table of tokens
        says_nothing = not kind and may_be_secret(key) and looks.classify(name)
        is_a_token = says_nothing and isinstance(inner, str) and looks.is_jumbled(inner)
        yield from _strings_in(inner, name if is_a_token else own)


def _by_name(name: str, value: str, *, is_env: bool) -> list[str]:
    kind, value = looks.classify(name), value.strip()
    is_named = kind and "\n" not in value and looks.is_secret(kind, value, Place.SETTING)
    # In a `.env` file, a long random string needs no telling name, even at the end of a URL.
    last = value.rpartition("/")[2] if value.startswith(("https://", "wss://")) else value
    is_random = is_env and re.fullmatch(r"[\w+/=-]{20,}", last) and looks.is_jumbled(last)
    is_random = is_random and not _MEANT_TO_BE_SEEN.match(name)
    return [value] if is_named else [last] if is_random and not looks.is_example(last) else []


def _likeliest(paths: Iterable[str]) -> Iterator[str]:
    """In case there are more than can be read at a start, and watched."""

    def rank(path: str) -> tuple[object, ...]:
        return not is_secret_file(path), syntax_of(path) is not Syntax.SETTINGS, path.count("/")

    room = _MAX_BYTES
    for path in sorted(sorted(paths), key=rank)[:_MAX_FILES]:
        if (size := (*stamp_of(path), 0, 0, 0)[2]) <= min(room, _MAX_FILE_BYTES):
            room -= int(size)
            yield path


def _is_the_users(path: str, scan: ProjectScan) -> bool:
    """`build/.env` is, and `vendor/library/.env` is not."""
    is_written_by_hand = is_env_file(path) or syntax_of(path) is Syntax.SHELL
    return not scan.is_generated(path.rpartition("/")[0] if is_written_by_hand else path, None)


@lru_cache(2**16)
def _holds_settings(path: str) -> bool:
    """One with no ending may be a file of variables."""
    name = name_of(path).lower()
    is_usual = syntax_of(path) in _SET_VALUES or _SETTINGS_AS_CODE.search(name)
    is_likely = is_usual or is_secret_file(path) or layout_of(path) or "." not in name[1:]
    return bool(is_likely) and not _NOT_SETTINGS.search(name)
