"""Whether a value, put in the place of a word in a command, would stay data to the shell."""

import re

from tree_sitter import Node

from proxy.commands import bash, powershell, wrappers

ENDS_A_STRING = re.compile(r"""['"`\\\n]|\$[({]""")
_INERT = re.compile(r"[\w@%+=:,./-]+", re.ASCII)  # to bash, wherever it stands
_INERT_ON_WINDOWS = re.compile(r"[\w+=:./-]+", re.ASCII)
# These read their arguments as code once more.
_REREAD = wrappers.SHELLS | {"eval", "iex", "invoke-expression", "ssh", "su", "perl", "php", "ruby"}


def stays_data(command: str, shell: str, word: str, value: str) -> bool:
    """Raises Refusal for a script past the limits."""
    if shell not in powershell.TRANSLATORS:
        return _stays_data_in_bash(command, word, value)
    as_bash = powershell.TRANSLATORS[shell](command)
    if _INERT_ON_WINDOWS.fullmatch(value):
        return _stays_data_in_bash(as_bash, word, value)
    # Fewer signs are inert there, and more end a string. With a `;` added, only quotes will do.
    is_followed = as_bash.count(word) >= command.count(word)
    return is_followed and value.isascii() and _stays_data_in_bash(as_bash, word, f"{value};")


def _stays_data_in_bash(command: str, word: str, value: str) -> bool:
    script = bash.parse(command)
    programs = {each.name for each in script.commands}
    is_an_option = value.startswith("-") and re.search(rf"""\s["']?{word}""", command)
    if is_an_option or word.lower() in programs:
        return False
    if "sed" in programs and not re.fullmatch(r"[\w=-]+", value):
        return False
    if _INERT.fullmatch(value):
        return True
    if ENDS_A_STRING.search(value) or script.unparsed or programs & _REREAD:
        return False
    root, source = script.trees[0]
    return all(_is_quoted(root, at.span(), value) for at in re.finditer(word.encode(), source))


def _is_quoted(root: Node, place: tuple[int, int], value: str) -> bool:
    node = root.descendant_for_byte_range(*place)
    if node is None or node.type in ("string_content", "heredoc_content"):
        return node is not None and "$" not in value
    if node.type == "heredoc_body" and node.parent:
        [opening] = [each.text for each in node.parent.children if each.type == "heredoc_start"]
        return "$" not in value or bool(re.search(rb"""['"\\]""", opening or b""))
    return node.type == "raw_string"
