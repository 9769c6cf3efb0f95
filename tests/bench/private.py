"""python -m tests.bench.private [--list] REPOSITORY:FOLDER...: private files, on others' projects.

One folder is made private, and every text file is sent as each tool shows it. A line of five words
or more is withheld if no four of its words in a row are left, other than four that another file
has. A line that another file has whole is not counted. Of the other files, any change counts.
"""

import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.support import views
from tests.support.masked import text_of
from tests.support.private import MARKER, Project
from tests.support.repositories import text_files

WORD = re.compile(r"[^\W_]+")


def under_another_name(path, text, only=None):
    return views.read("copy", text)


def scattered(path, text, only=None):
    """As in a traceback: every third line, each after one that is no file's."""
    lines = (f"  at frame {n}\n    {line.strip()}" for n, line in enumerate(text.split("\n")[::3]))
    return "bash", {"command": "make test"}, "\n".join(lines)


VIEWS = (*views.EVERY_VIEW, under_another_name, scattered)


def words_of(text):
    return WORD.findall(re.sub(r"\\+[nrt]", " ", text).lower())


def fours(text):
    words = words_of(text)
    return set(map(hash, zip(words, words[1:], words[2:], words[3:], strict=False)))


def measure(repository, folder, tally, lists):
    files = dict(text_files(repository))
    others = {path: text for path, text in files.items() if not path.startswith(f"{folder}/")}
    shared_lines = {"".join(words_of(line)) for t in others.values() for line in t.split("\n")}
    shared_fours = set().union(*map(fours, others.values()))
    with tempfile.TemporaryDirectory() as scratch:
        project = Project(Path(scratch), files | {".aiignore": f"/{folder}/"})
        for path, text in files.items():
            for view in VIEWS:
                # The view's own folder stands for the project's.
                step = view(path, text)
                step = step if isinstance(step, str) else moved(step, project.folder)
                sent, name = project.sent(step), view.__name__
                if path in others:
                    wrong = set(text_of(step).split("\n")) - set(sent.split("\n"))
                    tally["others", name] += text_of(step).count("\n") + 1
                else:
                    shown = text.split("\n")[:: 3 if view is scattered else 1]
                    own = [line for line in shown if len(words_of(line)) >= 5]
                    own = [line for line in own if "".join(words_of(line)) not in shared_lines]
                    wrong = left_of(own, MARKER.sub("", sent).replace(path, ""), shared_fours)
                    tally["private", name] += len(own)
                tally["changed" if path in others else "left", name] += len(wrong)
                for line in list(wrong)[: 2 * lists]:
                    print("changed" if path in others else "left", name, path, line.strip()[:150])


def moved(step, folder):
    name, arguments, result = step
    arguments = {k: re.sub("^/app/", f"{folder}/", str(v)) for k, v in arguments.items()}
    return (
        name,
        arguments,
        re.sub(r"(?m)^(<path>)?/app/(?=.*(</path>|:)$)", rf"\1{folder}/", result),
    )


def left_of(lines, sent, shared_fours):
    left, whole = fours(sent) - shared_fours, " ".join(words_of(sent))
    return [line for line in lines if fours(line) & left or " ".join(words_of(line)) in whole]


def main(places, lists):
    tally = Counter()
    for place in places:
        before = tally.copy()
        measure(*place.rsplit(":", 1), tally, lists)
        own = tally - before
        worst = max(own["left", v.__name__] / own["private", v.__name__] for v in VIEWS)
        print(f"{place}: {own['private', 'cat']:,} lines, {1 - worst:.2%} in the worst view")
    for name in (view.__name__ for view in VIEWS):
        withheld = 1 - tally["left", name] / tally["private", name]
        others = f"{tally['changed', name]} of {tally['others', name]:,} other lines changed"
        print(f"{name:19} {withheld:.2%} of {tally['private', name]:,} lines withheld; {others}")


if __name__ == "__main__":
    main([each for each in sys.argv[1:] if each != "--list"], "--list" in sys.argv)
