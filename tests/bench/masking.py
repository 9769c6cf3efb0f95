"""python -m tests.bench.masking [--list] REPOSITORY...: masking's two rates, on others' files.

Each repository is checked out, and guarded as `run` guards it. What leaves: each place for a
credential in its settings, code and documents gets a made-up value, and the file is sent as each
tool shows it. What is changed: every text file is sent as it is, and `--list` shows each changed
line for labelling, with the value's shape in place of the value.
"""

import random
import re
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager
from itertools import product
from pathlib import Path

from tests.support import secrets, views
from tests.support.masked import text_of
from tests.support.private import Project
from tests.support.product import Sessions
from tests.support.repositories import text_files

SETTINGS = re.compile(
    r"(\.env[\w.-]*|\.(env|ya?ml|properties|ini|toml|json|conf|cfg|cnf|tfvars|xml|config)"
    r"(\.(example|sample|dist|j2|template))?)$"
)
CODE = re.compile(r"\.(py|rb|php|go|java|kt|cs|[cm]?[jt]sx?|rs|exs?)$")
DOCUMENTS = re.compile(r"\.(mdx?|rst|adoc|sh)$")
NO_SETTINGS = re.compile(
    r"lock\.|package\.json|schema|swagger|openapi|crds?/|local[ei]|i18n|lang|translat|messages|strings"
    r"|[/._-](en|de|fr)[._/-]",
    re.IGNORECASE,
)
# Written apart from the rules, and simple: a last word that says "credential", and a value or none.
NAME = r"[\w.-]*(?:password|passwd|[_.-]pass|secret|[_.-]token|(?:api|secret|access)[_.-]?key)"
ONLY_NAMES_ONE = re.compile(
    r"existing|pull|tls|cert|ref|id-token|proxy_pass|cgi_pass|public|sync_|page_", re.IGNORECASE
)
NO_VALUE = re.compile(r"true|false|yes|no|\d{1,3}|[|>{\[]-?|\{\}|\[\]", re.IGNORECASE)
VALUE = r"""(?:"(?P<a>[^"\n]*)"|'(?P<b>[^'\n]*)'|(?P<c>[^\s"'#][^\n#]*?|))"""
IN_A_URL = r"(?P<name>://)[\w-]+:(?P<a>[\w${}.-]+)@"
IN_CODE = (
    rf"""(?<![\w.'"-])(?<!\? )["']?(?P<name>{NAME})["']?\]? ?(?:=>?|:=?) ?"""
    r"""(?:"(?P<a>[^"\n]+)"|'(?P<b>[^'\n]+)')(?=[,;)\r\n]| ?\})""",
    IN_A_URL,
)
IN_MARKUP = (
    rf"<(?P<name>{NAME})>(?P<a>[^<\n]*)</",
    rf'(?:key|name)="(?P<name>{NAME})" value="(?P<a>[^"\n]*)"',
    r"(?P<name>;)Password=(?P<a>[^;\"'\n]*)",
    IN_A_URL,
)
IN_SETTINGS = (
    rf"""^[ \t-]*(?:export )?"?(?P<name>{NAME})"? ?(?:= ?|: ){VALUE},?(?: +#.*)?\r?$""",
    rf"name: (?P<name>{NAME})\r?\n +value: {VALUE}\r?$",
    *IN_MARKUP,
)
IN_DOCUMENTS = (
    r"""(?:^ *(?:export )?| -e )(?P<name>{NAME})="""
    r"""(?:"(?P<a>[^"\n]*)"|'(?P<b>[^'\n]*)'|(?P<c>[^\s"'`$]+)(?=\s))""",
    rf"""^  +(?:- )?(?P<name>{NAME}): (?P<c>[^\s"'`]+)$""",
    *IN_CODE,
)
VIEWS = (views.cat, views.read, views.grep_tool, views.grep_rn, views.git_diff, views.pasted)
LEAKED = 8  # characters of a value in a row


def places_in(path, text):
    if NO_SETTINGS.search(path):
        return {}
    if SETTINGS.search(path):  # in XML, `name = value` is SQL
        places = IN_MARKUP if text.lstrip("\ufeff").startswith("<") else IN_SETTINGS
    else:
        places = IN_CODE if CODE.search(path) else IN_DOCUMENTS if DOCUMENTS.search(path) else ()
    found = {}
    for match in (each for place in places for each in re.finditer(place, text, re.I | re.M)):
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


@contextmanager
def guarded(files):
    with tempfile.TemporaryDirectory() as folder:
        unlisted = {path: text for path, text in files.items() if not path.endswith("ignore")}
        yield Project(Path(folder), unlisted, secrets={"mode": "mask"})


def leaving(files, make, choose):
    """For each value in each view: its file, the view, and the line in which it left, if it did."""
    places = {path: found for path, text in files.items() if (found := places_in(path, text))}
    new = {path: filled(files[path], found, make, choose) for path, found in places.items()}
    with guarded(files | {path: text for path, (text, _) in new.items()}) as project:
        for (path, (text, values)), view in product(new.items(), VIEWS):
            project.sessions = Sessions()
            sent = project.sent(view(path, text, set(places[path])))
            for value in values:
                pieces = (value[at : at + LEAKED] for at in range(len(value) - LEAKED + 1))
                left = next((p for p in pieces if p in sent and p not in files[path]), None)
                yield path, view.__name__, left and line_with(left, sent)


def line_with(piece, text):
    return next(line for line in text.split("\n") if piece in line).strip()[:200]


def changes(project, path, text):
    """Each changed line, with the shape of what was taken out of it."""
    step, project.sessions = views.read(path, text), Sessions()
    lines = text_of(step).split("\n"), project.sent(step).split("\n")
    for before, after in zip(*lines, strict=True):
        if before != after:
            kept = re.split(r"ZDRSECRET_[0-9a-f]{16}", after)
            taken = re.fullmatch("(.+?)".join(map(re.escape, kept)), before, re.DOTALL)[1]
            yield f"{kept[0].strip()[-70:]}«{shape_of(taken)[:40]}»{kept[1][:20].rstrip()}"


def shape_of(value):
    return re.sub(r"\d", "9", re.sub("[A-Z]", "A", re.sub("[a-z]", "a", value)))


def kind_of(path):
    return "settings" if SETTINGS.search(path) else "code" if CODE.search(path) else "documents"


def main(repositories, lists):
    choose, tried, left, counts = random.Random(0), Counter(), Counter(), Counter()
    for repository in repositories:
        files = dict(text_files(repository))
        for make in secrets.human_password, secrets.opaque_key:
            for path, view, line in leaving(files, make, choose):
                tried.update(groups := [view, make.__name__, kind_of(path), "all"])
                left.update(groups if line else [])
                if line and lists:
                    print(f"left {view} {path}: {line}")
        with guarded(files) as project:
            for path, text in files.items():
                changed = list(changes(project, path, text))
                counts.update(all=1, changed=bool(changed))
                for line in dict.fromkeys(re.sub(r"^\d+: *", "", each) for each in changed * lists):
                    print(f"changed {path}: {line}")
    for name, count in tried.items():
        print(f"{name:15} {left[name]:4} of {count:6,} values left, {left[name] / count:.2%}")
    print(f"{counts['changed']:,} of {counts['all']:,} files changed")


if __name__ == "__main__":
    main([each for each in sys.argv[1:] if each != "--list"], "--list" in sys.argv)
