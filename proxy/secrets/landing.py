"""Judges the place in a call where each value would land, and spells the value for it."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial

from proxy.commands import paths
from proxy.commands.output import Output
from proxy.commands.script import Command
from proxy.conversation import Text
from proxy.reasons import Reason, Refusal
from proxy.secrets import PLACEHOLDER, GitStep, NewText, ProjectView, outlets
from proxy.secrets.known import all_spellings, meanings
from proxy.secrets.outlets import A_VARIABLES_VALUE
from proxy.secrets.spelling import Spot, is_plain, respelled, spot_at, spot_in
from proxy.secrets.values import is_distinctive
from proxy.secrets.vault import Vault
from proxy.tool_calls import EDITS, ToolAction, ToolRole

Change = tuple[re.Match[str], str]  # a placeholder, and what goes in its place
_TO_BE_FOUND = re.compile("old|search", re.IGNORECASE)  # the argument that an edit looks for
_LEAVE_IT_OUT = "Leave it out, or give only the name of the variable that holds it, with no `$`."
_FOR_OTHERS = re.compile(r"\.(example|sample|template|md)$")  # all that can be told with no disk


@dataclass
class Landing:
    """Its methods raise Refusal."""

    use: ToolAction
    values: Mapping[str, str]  # by placeholder
    vault: Vault
    project: ProjectView | None
    folder: str
    earlier: list[Command]  # of this reply's calls, to which it adds its own

    def changes(self, text: Text) -> Iterator[Change]:
        use, named = self.use, [path for path in self.use.paths if path]
        is_a_patch = "patch" in use.tool
        is_an_edit = use.role in (*EDITS, ToolRole.CHANGE) and named and text.value not in named
        output = Output(text.value, named[0] if is_an_edit and not is_a_patch else "")
        for word in (each for each in PLACEHOLDER.finditer(text.value) if each[0] in self.values):
            self._check_is_not_posted(word[0])
            value, line = self.values[word[0]], output.line_at(word.start())
            is_old = is_a_patch and text.value[line.outer_start] in "- "
            is_sought = use.role is ToolRole.SEARCH or use.effects.is_a_search
            is_sought = is_sought and not any(outlets.written_by(use, word[0]))
            if is_old or is_sought or _TO_BE_FOUND.match(str(text.key)):
                yield word, value
            elif is_an_edit:
                self._check_file(file := output.file_of(line) or named[0], word[0])
                spot = spot_in(output, *word.span(), self._around(text, file))
                yield word, self._spelled(word[0], spot)
            else:
                is_in_a_url = spot_in(output, *word.span()).is_in_a_url
                yield word, self._in_a_command(word[0], Spot("", "", is_in_a_url, False))

    @cached_property
    def _uses(self) -> list[ToolAction]:
        return self._with_aliases([self.use, *self.use.inner])

    def _with_aliases(self, uses: list[ToolAction]) -> list[ToolAction]:
        if not (project := self.project):
            return uses
        aliases = cache(lambda folder: project.git.aliases(paths.joined(self.folder, folder)))
        return uses + [each for use in uses for each in outlets.behind_aliases(use, aliases)]

    def check_what_goes_on(self) -> None:
        """A value that was put back may have reached a file by a way that no command showed."""
        vault, sources = self.vault, self.project.git.sources.values() if self.project else ()
        holders = vault.holders.union(map(paths.name_of, filter(paths.is_env_file, set(sources))))
        if holders and any(outlets.is_posted(use, "", holders) for use in self._uses):
            raise Refusal(Reason.SECRET_PUBLISHED, remedy=_LEAVE_IT_OUT)
        filled = [each for use in self._uses for each in outlets.with_secret_variables_set(use)]
        if any(outlets.is_posted(use, A_VARIABLES_VALUE, ()) for use in self._with_aliases(filled)):
            raise Refusal(Reason.SECRET_PUBLISHED, remedy=_LEAVE_IT_OUT)
        if (project := self.project) and (vault.kept_from_git or project.git.sources):
            self._check_what_git_takes(project)

    def _check_what_git_takes(self, project: ProjectView) -> None:
        git, whole, steps = project.git, partial(paths.joined, self.folder), list[GitStep]()
        for use in self._uses:
            steps += outlets.taken_by_git(use, self.earlier)
            self.earlier += use.effects.script.commands
        is_news = partial(self._is_news, project, cache(git.is_for_git))
        added = set[str]()
        for step in steps:
            for taken in git.taken(step._replace(folder=whole(step.folder))):
                # What was staged is gone if the call has added that file again.
                if (step.listing or taken.commit or taken.file not in added) and is_news(taken):
                    guessed = _unforeseen("A script", taken.file)
                    raise guessed if step.is_a_guess else _published(taken)
                added.update([taken.file] if step.listing else [])
        self._check_what_comes_first(project, steps, is_news)

    def _check_what_comes_first(
        self, project: ProjectView, steps: list[GitStep], is_news: Callable[[NewText], bool]
    ) -> None:
        """The steps were judged by the disk as it is, which the commands before them may change."""
        git, whole = project.git, partial(paths.joined, self.folder)
        sources = list(map(git.name_of, files := set(git.sources.values())))
        is_pushed = any(step.is_a_push for step in steps)
        in_play = (each for s in steps for each in outlets.in_play(s, files, is_pushed=is_pushed))
        for program, path in dict.fromkeys(in_play):
            named = git.name_of(whole(path))
            matching = (each for each in sources if paths.matches(each, named))
            for file in (named.removesuffix("/**"), *(matching if paths.is_pattern(named) else ())):
                if is_news(NewText(file, project.text_of(file))):
                    raise _unforeseen(f"`{program}`", file)

    def _is_news(
        self, project: ProjectView, is_for_git: Callable[[str], bool], taken: NewText
    ) -> bool:
        """Whether it has a value that git has not had, and is not meant to have."""
        git, values = project.git, self._kept_values_in(project, taken.text)
        private = (v for v in values if not (v in git.sources and is_for_git(git.sources[v])))
        return any(not git.has_had(taken, all_spellings(value)) for value in private)

    def _kept_values_in(self, project: ProjectView, text: str) -> set[str]:
        """Those of the settings files and those that were put back, unless they were given."""
        vault, put_back = self.vault, self.vault.kept_from_git.items()
        meant = (each for at in project.find(text) for each in meanings(text[at.start : at.end]))
        found = {value for value in meant if value in project.git.sources}
        found |= {value for value, spelled in put_back if any(each in text for each in spelled)}
        given = (meanings(vault.values.get(word, "")) for word in vault.given)
        return found.difference(*given) if found else found

    def note_values(self) -> None:
        """Even if the call is blocked. One that git would have taken anyway is not our doing."""
        if not (self.values and (project := self.project)):
            return
        used = {value for word, value in self.values.items() if word not in self.vault.given}
        used -= self.vault.kept_from_git.keys()
        new = {value: set(filter(is_distinctive, all_spellings(value))) for value in used}
        held = project.git.found(self.folder, set[str]().union(*new.values()), "--untracked")
        for value, spelled in new.items():
            is_ours = is_distinctive(value) and spelled.isdisjoint(held)
            self.vault.kept_from_git[value] = spelled if is_ours else set()

    def _spelled(self, word: str, spot: Spot) -> str:
        return respelled(self.values[word], self.vault.spots.get(word, ()), spot)

    def _in_a_command(self, word: str, spot: Spot) -> str:
        """It may write the value to files."""
        forms = set()
        for file, text in outlets.written_by(self.use, word):
            self._check_file(file, word)
            lines = [line.partition(word) for line in text.split("\n") if word in line]
            for before, _, after in lines:
                forms.add(self._spelled(word, spot_at(file, before, after)))
            if not (lines or re.fullmatch(r"[\w+/=.%-]+", self._spelled(word, spot))):
                raise Refusal(Reason.SECRET_MISSPELT)
        if len(forms) > 1:
            raise Refusal(Reason.SECRET_MISSPELT)
        return forms.pop() if forms else self._spelled(word, spot)

    def _around(self, text: Text, file: str) -> tuple[str, str]:
        """The rest of the lines that an edit starts and ends in."""
        fields = text.holder.items() if isinstance(text.holder, dict) else ()
        old = next((str(value) for key, value in fields if _TO_BE_FOUND.match(key)), "")
        if not (old and self.project) or all(map(is_plain, self.values.values())):
            return "", ""
        old = PLACEHOLDER.sub(lambda word: self.values.get(word[0], word[0]), old)
        before, found, after = self.project.text_of(paths.joined(self.folder, file)).partition(old)
        return (before.rpartition("\n")[2], after.partition("\n")[0]) if found else ("", "")

    def _check_is_not_posted(self, word: str) -> None:
        for use in self._uses:
            is_posted = word not in self.vault.given and outlets.is_posted(use, word, ())
            if is_posted or use.role is ToolRole.PUBLISH:
                raise Refusal(Reason.SECRET_PUBLISHED, remedy=_LEAVE_IT_OUT)

    def _check_file(self, file: str, word: str) -> None:
        if word in self.vault.given:
            return
        self.vault.holders.add(paths.name_of(file))
        spelled = all_spellings(self.values[word])
        whole, project = paths.joined(self.folder, file), self.project
        if paths.UNKNOWN in file:
            raise Refusal(Reason.SECRET_PUBLISHED)
        if _would_publish(project, whole, spelled) if project else _FOR_OTHERS.search(file):
            raise Refusal(Reason.SECRET_PUBLISHED, file=file)


def _published(taken: NewText) -> Refusal:
    if not taken.commit:
        return Refusal(Reason.SECRET_PUBLISHED, file=taken.file)
    fix = "Rewrite that commit in a call of its own or, if the user meant it, ask them to push."
    remedy = f"Commit {taken.commit} has it, in {taken.file}. {fix}"
    return Refusal(Reason.SECRET_PUBLISHED, remedy=remedy)


def _unforeseen(program: str, file: str) -> Refusal:
    problem = f"{program} may first give git a secret of {file}."
    return Refusal(Reason.UNDECIDED, remedy=f"{problem} End the call there, and do the rest next.")


def _would_publish(project: ProjectView, file: str, spelled: set[str]) -> bool:
    """Whether git would take that file, and neither git nor the file has the value already."""
    text = project.text_of(file)
    is_news = project.git.would_take(file) and not any(each in text for each in spelled)
    return is_news and not project.git.found(file, spelled, "--cached")
