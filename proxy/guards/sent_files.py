"""Lists the files whose text a request shows, by their paths from the project's root."""

import re
from collections.abc import Iterator

from proxy.commands import paths
from proxy.commands.output import Output
from proxy.commands.paths import has_known_type
from proxy.conversation import Conventions, Result, Speaker
from proxy.parts import Parts, Shown
from proxy.private_files import MARKED
from proxy.reasons import marked_reason
from proxy.tool_calls import ToolAction, ToolRole

UNNAMED = "(files that a command printed without naming them)"
_MAY_SHOW_FILES = (Speaker.RESULT, Speaker.USER, Speaker.SYSTEM)
_INSTRUCTIONS = re.compile(r"Instructions from: ([^\n]{1,999})")
_NOT_READ = re.compile(": (?:No such file|Permission denied|Operation not permitted|Is a dir)")
_PICTURE = re.compile(r"\.(png|jpe?g|gif|webp|pdf)$", re.IGNORECASE)
_SHOWS_NO_FILE = re.compile(
    r"(?>\(no output\)|No \w+ found|(Command )?exited with code \d+\.?|\s)*+$"
    r"|Read directory|[^\n]*\n<type>directory",
    re.IGNORECASE,
)


def list_files(parts: Parts) -> None:
    """Into the report of each new part."""
    shows_a_picture = False
    for number, report in parts.reports.items():
        for shown in parts.shown_in(number):
            if shown.text.speaker in _MAY_SHOW_FILES:
                names = dict.fromkeys(map(parts.name_of, _files_in(shown, parts.conventions)))
                not_sent = *report.withheld.values(), "/dev/null"
                report.files += (name for name in names if name not in not_sent)
        shows_a_picture |= any(map(_PICTURE.search, report.files))
        for each in parts.prompt.texts.attachments(number):
            # A picture that a tool has read comes again with no name.
            if each.name or not shows_a_picture:
                report.files.append(parts.name_of(each.name) or "(an unnamed attachment)")


def _files_in(shown: Shown, conventions: Conventions) -> Iterator[str]:
    text, output, action = shown
    if action and conventions.result(text.value) is not Result.GIVEN:
        return
    if action and marked_reason(text.value[:300]):
        return
    if action and _SHOWS_NO_FILE.match(MARKED.sub("", output.text[:2000])):
        return
    yield from _INSTRUCTIONS.findall(output.text)
    is_one_file = has_known_type(output.file) and not paths.is_pattern(output.file)
    labelled = [] if is_one_file else list(_labelled_in(output))
    yield from labelled
    yield from _printed_by(action, output, has_labels=bool(labelled)) if action else ()


def _labelled_in(output: Output) -> Iterator[str]:
    for label in {each.file: each for each in output.labels}.values():
        is_a_heading = "\n" in output.text[label.outer_start : label.start]
        is_a_path = has_known_type(label.file) and (is_a_heading or " " not in label.file)
        if is_a_path or (is_a_heading and "/" in label.file):
            yield output.paths_of(label)[0]


def _printed_by(action: ToolAction, output: Output, *, has_labels: bool) -> Iterator[str]:
    text = output.text[:2000] if action.role is ToolRole.READ else output.text
    failures = [each.start() for each in _NOT_READ.finditer(text)] if action.effects.printed else []
    for path in action.effects.printed:
        is_vague = has_labels and (paths.is_pattern(path) or not has_known_type(path))
        name = paths.name_of(path)
        endings = name, f"{name}'", f"{name} for reading", f"{name}' for reading"
        is_missing = any(text.endswith(endings, 0, end) for end in failures)
        if not (is_missing or is_vague or name in (".", "..")):
            is_any = paths.UNKNOWN in path or name == "*"
            yield UNNAMED if is_any else path
