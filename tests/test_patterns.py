"""Before 3.11.5, `(?:…)*+` can take part of a failed round; `(?>…)*+` is right in every Python.

Debian 12 has 3.11.2.
"""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?>|\(|\)(?:(?:[*+?]|\{[\d,]+\})\+)?")


def strings_in(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.JoinedStr):
            yield "".join(each.value for each in node.values if isinstance(each, ast.Constant))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
            yield node.value if isinstance(node.value, str) else node.value.decode("latin-1")


def possessive_groups(pattern):
    """How each opens."""
    opened = []
    for token in TOKEN.findall(pattern):
        if token[0] == "(":
            opened.append(token)
        elif token[0] == ")" and opened and (opener := opened.pop()) and token != ")":
            yield opener


def test_each_possessive_group_is_atomic():
    patterns = [each for file in (ROOT / "proxy").rglob("*.py") for each in strings_in(file)]
    patterns = [each for each in patterns if not each.startswith("!$&")]  # a URL's signs
    groups = [(opener, each) for each in patterns for opener in possessive_groups(each)]
    assert len(groups) > 20 and [each for opener, each in groups if opener != "(?>"] == []
