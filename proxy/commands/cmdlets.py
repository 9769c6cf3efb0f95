"""Says in bash what one of PowerShell's own commands does with its arguments.

Each word that comes here is already spelled for bash.
"""

from collections import defaultdict
from typing import NamedTuple

Arguments = dict[str, list[str]]  # by the parameter's full name


class Argument(NamedTuple):
    words: list[str]  # a list or a table is one argument
    parameter: str = ""  # in lower case, if it is only a parameter's name


class _Cmdlet(NamedTuple):
    program: str  # that does the like
    positions: str = "path"  # the parameters that need no name, in their order


_CMDLETS = {
    name: cmdlet
    for names, cmdlet in {
        "set-location sl chdir cd": _Cmdlet("cd"),
        "push-location pushd": _Cmdlet("pushd"),
        "pop-location popd": _Cmdlet("popd"),
        "get-location gl pwd": _Cmdlet("pwd"),
        "get-childitem gci dir ls": _Cmdlet("find", "path filter"),
        "get-item gi test-path resolve-path rvpa convert-path": _Cmdlet("ls"),
        "split-path": _Cmdlet("dirname"),
        "get-content gc type cat import-csv ipcsv format-hex fhx": _Cmdlet("cat"),
        "select-string sls": _Cmdlet("grep", "pattern path"),
        "set-content sc add-content ac clear-content clc": _Cmdlet("tee", "path value"),
        "out-file export-csv epcsv tee-object tee new-item ni": _Cmdlet("tee", "path value"),
        "copy-item copy cpi cp": _Cmdlet("cp", "path destination"),
        "move-item move mi mv rename-item ren rni": _Cmdlet("mv", "path destination"),
        "remove-item ri del erase rd rm rmdir": _Cmdlet("rm"),
        "out-null get-date": _Cmdlet("true", ""),
        # These only filter or lay out what they are given.
        """
        select-object select where-object where ? sort-object sort measure-object measure
        group-object group format-table ft format-list fl format-wide fw out-string out-host
        convertfrom-json convertto-json convertfrom-csv convertto-csv
        """: _Cmdlet("column", ""),
    }.items()
    for name in names.split()
}
# These take their words as they come.
_RENAMED = {
    name: program
    for names, program in {
        "get-command gcm": "which",
        "write-output write write-host": "echo",
        "start-sleep": "sleep",
        "stop-process spps": "kill",
        "test-netconnection tnc": "nc",
    }.items()
    for name in names.split()
}
_FETCH = ("invoke-webrequest", "iwr", "invoke-restmethod", "irm", "start-bitstransfer")
_START = ("start-process", "start", "saps", "invoke-item", "ii")
LIST_FILES = frozenset(name for name in _CMDLETS if _CMDLETS[name].program in ("find", "ls"))

# PowerShell takes any start of a parameter's name for it.
_PARAMETERS = {name: name for name in "path pattern destination infile outfile headers".split()}
_PARAMETERS |= dict.fromkeys(("literalpath", "lp", "filepath"), "path")
_PARAMETERS |= {"filter": "filter", "include": "filter", "newname": "destination", "form": "form"}
_SWITCHES = """
    recurse force raw file directory hidden name append noclobber nonewline passthru whatif confirm
    verbose wait asbytestream simplematch casesensitive allmatches notmatch list quiet parent leaf
    notypeinformation usebasicparsing nonewwindow skipcertificatecheck rf
""".split()


def in_bash(name: str, arguments: list[Argument], *, is_fed_files: bool) -> str | None:
    """None for a program. `is_fed_files` is whether its pipeline starts by listing some."""
    words = [word for each in arguments for word in each.words]
    if name in _RENAMED:
        return " ".join([_RENAMED[name], *words])
    if name in _START:
        words = [word for each in arguments if not each.parameter for word in each.words]
        return " ".join(["iwr" if "://" in "".join(words[:1]) else "eval", *words])
    if name in _FETCH:
        bound = _bound(arguments, ["uri"])
        options = (f"-{key} {word}" for key in bound if key for word in bound[key])
        return " ".join(["iwr", *options, *bound[""]])
    if name in _CMDLETS:
        program, positions = _CMDLETS[name]
        bound = _bound(arguments, positions.split())
        command = _on_files(program, bound, is_fed_files)
        # What is left may still run commands of its own.
        rest = [word for each in bound.values() for word in each]
        return f"true {' '.join(rest)}\n{command}" if rest else command
    return None


def _on_files(program: str, bound: Arguments, is_fed_files: bool) -> str:
    """Takes what it uses out of `bound`."""
    files = bound.pop("path", [])
    if program == "find":
        starts, files = files or ["."], [] if "filter" in bound else files  # one may be a file
        names = bound.pop("filter", ["\\*"])
        if "recurse" in bound:
            return f"find {' '.join(starts)} -name {' -o -name '.join(names)}"
        return " ".join(["ls", *files, *(f"{start}/{name}" for start in starts for name in names)])
    if program == "grep":
        files = [f"-e {each}" for each in bound.pop("pattern", ["."])] + files
    elif program in ("cp", "mv"):
        files = [*(files or ["{}"]), *bound.pop("destination", ["."])]
    elif program == "tee":
        files.append(">/dev/null")
    is_a_search_of_those = program == "grep" and is_fed_files and files[-1].startswith("-e ")
    takes_names = is_a_search_of_those or "{}" in files or (program in ("cat", "rm") and not files)
    return " ".join(["xargs"] * takes_names + [program, *files])


def _bound(arguments: list[Argument], positions: list[str]) -> Arguments:
    bound: Arguments = defaultdict(list)
    unnamed, waiting = [], ""
    for words, parameter in arguments:
        if parameter:
            name = _full_name(parameter)
            waiting, bound[name] = "" if name in _SWITCHES else name, bound[name]
        elif waiting:
            bound[waiting] += words
            waiting = ""
        else:
            unnamed.append(words)
    free = [name for name in positions if name not in bound]
    for number, words in enumerate(unnamed):
        # Where the name is also a program's, as `cat` is, that takes any number of files.
        bound[free[min(number, len(free) - 1)] if free else ""] += words
    return bound


def _full_name(given: str) -> str:
    if given in _SWITCHES:
        return given
    fitting = (name for name in (*_PARAMETERS, *_SWITCHES) if name.startswith(given))
    name = next(fitting, given)
    return _PARAMETERS.get(name, name)
