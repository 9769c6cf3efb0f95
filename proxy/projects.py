"""The settings that entries of `projects` make of the general ones."""

from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import reduce
from operator import attrgetter, or_
from typing import Any, NamedTuple, TypeVar

from proxy import hosts
from proxy.config import STANDARD, Config, ConfigTable, Origins

T = TypeVar("T", bound=ConfigTable)
_REPLACED = ("allow", "only", "order", "quantizations")  # any other list is added to
ROUTING = (
    "privacy.local_only",
    "models.allow",
    "models.deny",
    "gateway.url",
    "openrouter.provider",
    "openrouter.safety_retention",
    "openrouter.require_catalog",
)


class Applied(NamedTuple):
    name: str
    is_borrowed: bool = False  # from another worktree, so it never turns `local_only` off
    is_believed: bool = True  # or else it loosens nothing at all


Entries = tuple[Applied, ...]  # a later one wins


def bound(general: Config, entries: Entries) -> Config:
    """An entry's daily budget stands beside the overall one."""
    config = general
    for name, is_borrowed, is_believed in entries:
        new = laid_over(config, general.projects[name])
        if not is_believed:
            new = changed(config, stricter(config, new))
        elif is_borrowed and config.privacy.local_only:
            new = changed(new, {"privacy.local_only": True})
        config = new
    config = changed(config, {"budget.daily_usd": general.budget.daily_usd})
    return config.as_bound(general, (each.name for each in entries))


def set_by_entries(config: Config) -> dict[str, list[str]]:
    """For each entry that holds, the names of the settings that it gives."""
    given = {name: config.projects[name].model_dump(exclude_unset=True) for name in config.entries}
    return {name: [f"{t}.{key}" for t in each for key in each[t]] for name, each in given.items()}


def entries_line(config: Config) -> str:
    given = set_by_entries(config).items()
    lines = (f'projects."{name}" sets {", ".join(keys) or "nothing"}' for name, keys in given)
    return "; ".join(lines)


def bound_for_a_caller(general: Config, places: Iterable[Entries], *, are_known: bool) -> Config:
    """A request names its own folders, so it can add rules and never lift one.

    Where they are not known, these are all that it could be in, and only the routes are taken.
    """
    config, names = general, list[str]()
    for entries in places:
        changes = stricter(config, theirs := bound(general, entries))
        if not are_known:
            changes = {name: new for name, new in changes.items() if name.startswith(ROUTING)}
        elif not names:
            changes["openrouter.key_file"] = theirs.openrouter.key_file
            changes["models.aliases"] = theirs.models.aliases | general.models.aliases
        config, names = changed(config, changes), names + list(theirs.entries) * are_known
    return config.as_bound(general, names)


def laid_over(base: T, over: ConfigTable) -> T:
    changes = {}
    for name in over.model_fields_set:
        old, new = getattr(base, name), getattr(over, name)
        if isinstance(new, ConfigTable):
            new = laid_over(old, new)
        elif isinstance(new, dict) and isinstance(old, dict):
            new = old | new
        elif isinstance(new, list) and name not in _REPLACED:
            new = _both(old, new)
        changes[name] = new
    return base.model_copy(update=changes)


def changed(table: T, values: dict[str, Any]) -> T:
    """`values` are by their dotted names."""

    def with_one(table: T, change: tuple[str, Any]) -> T:
        name, _, rest = change[0].partition(".")
        value = with_one(getattr(table, name), (rest, change[1])) if rest else change[1]
        return table.model_copy(update={name: value})

    return reduce(with_one, values.items(), table)


def _both(old: list[Any] | None, new: list[Any] | None) -> list[Any] | None:
    return [*(old or ()), *(each for each in new if each not in (old or ()))] if new else old


def _in_common(old: list[str] | None, new: list[str] | None) -> list[str] | None:
    """Of two lists of globs. One that matches nothing stands for none, as no list means all."""

    def covered(globs: list[str], by: list[str]) -> list[str]:
        return [each for each in globs if any(fnmatchcase(each, other) for other in by)]

    if old is None or new is None:
        return new if old is None else old
    return old if covered(old, new) == old else _both(covered(old, new), covered(new, old)) or ["-"]


def _lower(old: float | None, new: float | None) -> float | None:
    return min((each for each in (old, new) if each is not None), default=None)


def _first_of(*strictest_first: str) -> Callable[[str, str], str]:
    return lambda old, new: min(old, new, key=strictest_first.index)


# How two values of a setting make one that is as strict as both
_MEETINGS: dict[str, Callable[[Any, Any], Any]] = {
    "privacy.local_only openrouter.require_catalog": or_,
    "openrouter.safety_retention origins.default": _first_of("deny", "allow"),
    "secrets.mode": _first_of("mask", "auto", "observe", "off"),
    "loops.mode": _first_of("enforce", "observe", "off"),
    "models.deny origins.block secrets.patterns openrouter.provider.ignore": _both,
    "privacy.private_files privacy.ignore_files": _both,
    "models.allow openrouter.provider.only openrouter.provider.quantizations": _in_common,
    "budget.session_usd loops.repeats": _lower,
    "loops.max_steps": lambda old, new: _lower(old or None, new or None) or 0,
    "gateway.url openrouter.provider.tee": lambda old, new: new or old,
    "tools.profile": lambda old, new: new if old == STANDARD else old,
    "tools.profiles tools.arguments": lambda old, new: new | old,
}


def stricter(ours: Config, theirs: Config) -> dict[str, Any]:
    """The settings that must change for ours to be as strict as theirs, with their new values."""
    changes = {}
    for name, meet in ((name, meet) for names, meet in _MEETINGS.items() for name in names.split()):
        old, new = attrgetter(name)(ours), attrgetter(name)(theirs)
        if (met := meet(old, new)) != old:
            changes[name] = met
    if theirs.origins.default == "deny":
        changes["origins.allow"] = [h for h in theirs.origins.allow if _is_open(ours.origins, h)]
    return changes


def _is_open(origins: Origins, host: str) -> bool:
    """Whether to allow it by name would lift nothing."""
    is_blocked = host in hosts.METADATA or host in hosts.HostList(origins.block)
    return host in origins.allow or (origins.default == "allow" and not is_blocked)
