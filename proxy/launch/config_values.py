"""The values in a config file, as the program that reads it gets them."""

import configparser
import io
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import dotenv.parser
import orjson
import yaml

_MAX_NODES = 20_000  # YAML's aliases can make a small file endless


def _env(text: str) -> object:
    return {each.key: each.value for each in dotenv.parser.parse_stream(io.StringIO(text))}


def _yaml(text: str) -> object:
    """The base loader builds only strings, lists and maps, whatever tags the file has."""
    return list(yaml.load_all(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)))


def _ini(text: str) -> object:
    parser = configparser.RawConfigParser(strict=False, allow_no_value=True)
    parser.read_string("[ ]\n" + text)
    return {name: dict(section) for name, section in parser.items()}


_PARSERS: dict[str, Callable[[str], object]] = {
    ".env": _env,
    ".envrc": _env,
    ".json": orjson.loads,
    ".tfstate": orjson.loads,
    ".yaml": _yaml,
    ".yml": _yaml,
    ".toml": tomllib.loads,
    ".ini": _ini,
    ".cfg": _ini,
    ".cnf": _ini,
    ".properties": _ini,
}


def read(file: Path, text: str) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each string with the keys that lead to it. A template, or a broken file, has none."""
    endings = (file.suffix, "." + file.name.lstrip(".").partition(".")[0])
    if parse := next(filter(None, map(_PARSERS.get, endings)), None):
        with suppress(ValueError, RecursionError, yaml.YAMLError, configparser.Error):
            for keys, value in islice(_nodes(parse(text), ()), _MAX_NODES):
                if isinstance(value, str):
                    yield keys, value


def _nodes(node: object, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], object]]:
    yield keys, node
    if isinstance(node, dict):
        for key, inner in node.items():
            yield from _nodes(inner, (*keys, str(key)))
    elif isinstance(node, list):
        for inner in node:
            yield from _nodes(inner, keys)
