"""python -m tests.bench.masking [--list] REPOSITORY...: masking's two rates, on others' files.

What leaves: each place for a credential in a repository's settings gets a made-up value, and the
file is sent as each tool shows it. What is changed: every text file is sent as it is, and `--list`
shows each changed line for labelling, with the value's shape in place of the value.
"""

import random
import re
import sys
from collections import Counter

from tests.support import secrets, views
from tests.support.masked import last_text, text_of
from tests.support.repositories import text_files

SETTINGS = re.compile(
    r"(\.env[\w.-]*|\.(env|ya?ml|properties|ini|toml|json|conf|cfg|cnf|tfvars|xml|config)"
    r"(\.(example|sample|dist|j2|template))?)$"
)
NO_SETTINGS = re.compile(
    r"lock\.|package\.json|schema|swagger|openapi|crds?/|local[ei]|i18n|lang|translat|messages|strings"
    r"|[/._-](en|de|fr)[._/-]",
    re.IGNORECASE,
)
# Written apart from the rules, and simple: a last word that says "credential", and a value or none.
NAME = r"[\w.-]*(?:password|passwd|[_.-]pass|secret|[_.-]token|(?:api|secret|access)[_.-]?key)"
ONLY_NAMES_ONE = re.compile(
    r"existing|pull|tls|cert|ref|id-token|proxy_pass|cgi_pass", re.IGNORECASE
)
NO_VALUE = re.compile(r"true|false|yes|no|\d{1,3}|[|>{\[]-?|\{\}|\[\]", re.IGNORECASE)
VALUE = r"""(?:"(?P<a>[^"\n]*)"|'(?P<b>[^'\n]*)'|(?P<c>[^\s"'#][^\n#]*?|))"""
PLACES = [
    re.compile(place, re.IGNORECASE | re.MULTILINE)
    for place in (
        rf"""^[ \t-]*(?:export )?"?(?P<name>{NAME})"? ?(?:= ?|: ){VALUE},?(?: +#.*)?\r?$""",
        rf"name: (?P<name>{NAME})\r?\n +value: {VALUE}\r?$",
        rf"<(?P<name>{NAME})>(?P<a>[^<\n]*)</",
        rf'(?:key|name)="(?P<name>{NAME})" value="(?P<a>[^"\n]*)"',
        r"(?P<name>;)Password=(?P<a>[^;\"'\n]*)",
        r"(?P<name>://)[\w-]+:(?P<a>[\w${}.-]+)@",
    )
]
VIEWS = (views.cat, views.read, views.grep_tool, views.grep_rn, views.git_diff, views.pasted)
LEAKED = 8  # characters of a value in a row


def places_in(text):
    found, is_xml = {}, text.lstrip("\ufeff").startswith("<")  # where `name = value` is SQL
    for match in (match for place in PLACES[is_xml:] for match in place.finditer(text)):
        value = match.lastgroup
        if not (ONLY_NAMES_ONE.search(match["name"]) or NO_VALUE.fullmatch(match[value])):
            found[text.count("\n", 0, match.start(value)) + 1] = match.span(value)
    return found


def filled(text, places, make, choose):
    values = []
    for start, end in sorted(places.values(), reverse=True):
        values.append(make(choose))
        text = text[:start] + values[-1] + text[end:]
    return text, values


def leaving(path, text, choose):
    """For each view and kind of value: whether each value left."""
    places = places_in(text) if SETTINGS.search(path) and not NO_SETTINGS.search(path) else {}
    lines = text.split("\n")
    matched = {*places, *(n - 1 for n in places if lines[n - 1].lstrip().startswith("value:"))}
    for make in (secrets.human_password, secrets.opaque_key) if places else ():
        new, values = filled(text, places, make, choose)
        for view in VIEWS:
            sent = last_text(view(path, new, matched))
            for value in values:
                pieces = (value[at : at + LEAKED] for at in range(len(value) - LEAKED + 1))
                left = next((p for p in pieces if p in sent and p not in text), None)
                yield view.__name__, make.__name__, left and line_with(left, sent)


def line_with(piece, text):
    return next(line for line in text.split("\n") if piece in line).strip()[:200]


def changes(path, text):
    """Each changed line, with the shape of what was taken out of it."""
    step = views.read(path, text)
    for before, after in zip(text_of(step).split("\n"), last_text(step).split("\n"), strict=True):
        if before != after:
            kept = re.split(r"ZDRSECRET_[0-9a-f]{16}", after)
            taken = re.fullmatch("(.+?)".join(map(re.escape, kept)), before, re.DOTALL)[1]
            yield f"{kept[0].strip()[-70:]}«{shape_of(taken)[:40]}»{kept[1][:20].rstrip()}"


def shape_of(value):
    return re.sub(r"\d", "9", re.sub("[A-Z]", "A", re.sub("[a-z]", "a", value)))


def main(repositories, lists):
    choose, tried, left, files = random.Random(0), Counter(), Counter(), Counter()
    for repository in repositories:
        for path, text in text_files(repository):
            for view, kind, line in leaving(path, text, choose):
                tried.update([view, kind, "all"])
                left.update([view, kind, "all"] if line else [])
                if line and lists:
                    print(f"left {view} {repository} {path}: {line}")
            changed = list(changes(path, text))
            files.update(all=1, changed=bool(changed))
            for line in dict.fromkeys(re.sub(r"^\d+: *", "", each) for each in changed * lists):
                print(f"changed {repository} {path}: {line}")
    for name, count in tried.items():
        print(f"{name:15} {left[name]:4} of {count:6,} values left, {left[name] / count:.2%}")
    print(f"{files['changed']:,} of {files['all']:,} files changed")


if __name__ == "__main__":
    main([each for each in sys.argv[1:] if each != "--list"], "--list" in sys.argv)
