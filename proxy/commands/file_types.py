"""What a file's name says of the way that it is written."""

import re
from enum import Enum, auto
from functools import lru_cache

from proxy.commands.paths import name_of, with_slashes


class Syntax(Enum):
    SETTINGS = auto()  # a value needs no quotes, and runs to the end of its line
    DATA = auto()  # settings whose values have quotes or tags around them
    SHELL = auto()
    CODE = auto()
    PROSE = auto()
    TRANSLATION = auto()  # where "password" has the word for it as its value
    LOCK_FILE = auto()  # where it is a package, with a version or a hash
    UNKNOWN = auto()


_ENDINGS = {
    Syntax.SETTINGS: """
        env envrc ini cfg cnf conf config properties yaml yml npmrc yarnrc pypirc netrc pgpass
        credentials service s3cfg gitconfig htpasswd ovpn sls toml
    """,
    Syntax.DATA: "json jsonc json5 xml plist tfvars tfstate hcl pubxml csproj props",
    Syntax.SHELL: """
        sh bash zsh fish ksh bat cmd bashrc zshrc profile bash_profile dockerfile containerfile
        makefile mk procfile justfile
    """,
    Syntax.CODE: """
        py pyi rb rake php js jsx mjs cjs ts tsx mts vue svelte astro go rs java kt kts scala groovy
        gradle cs fs vb swift m mm c h cc cpp hpp dart ex exs erl clj lua pl pm r jl hs zig tf bicep
        nix sql prisma graphql proto ps1 coffee css scss less html htm erb haml slim cshtml razor
        jsp twig hbs ejs gemfile rakefile vagrantfile jenkinsfile
    """,
    Syntax.PROSE: "md mdx markdown rst adoc",
    Syntax.TRANSLATION: "po pot xlf xliff resx resw strings arb ftl",
    Syntax.UNKNOWN: "txt log csv tsv key pem",
    Syntax.LOCK_FILE: "lock sum",
}
_BY_ENDING = {ending: syntax for syntax, endings in _ENDINGS.items() for ending in endings.split()}
_LANGUAGES = "en|de|fr|es|it|pt|nl|ru|ja|ko|zh|ar|cs|da|el|fa|fi|he|hi|hu|nb|pl|ro|sk|sv|th|tr|vi"
_LOCALE = re.compile(r"(^|[/\\._])[a-z]{2,3}[-_]([A-Z]{2}|Han[st])[/\\.]")
_TRANSLATION = re.compile(
    r"(^|/)(_?locales?|i18n|l10n|intl|langs?|languages?|translations?|locali[sz]ations?)/"
    r"|(^|/)(messages|strings|locale)([_.-][\w-]+)?\.(properties|xml|ini|json|ya?ml)$"
    rf"|(^|/)(\w+\.)?({_LANGUAGES})([_-][a-z]{{2,4}})?\.(json|ya?ml|properties|ini|toml)$"
)


def _by_ending(path: str) -> Syntax | None:
    """The last ending that is known decides, as in `app.yml.j2` or `.env.local`."""
    first, *endings = name_of(path).lower().split(".")
    if not first and endings[:1] == ["env"]:
        return Syntax.SETTINGS
    known = [_BY_ENDING[each] for each in endings[-2:] if each in _BY_ENDING]
    return known[-1] if known else _BY_ENDING.get(first) if first.endswith("file") else None


@lru_cache(1024)
def syntax_of(path: str) -> Syntax:
    if _TRANSLATION.search(with_slashes(path.lower())) or _LOCALE.search(path):
        return Syntax.TRANSLATION
    if path.endswith(("-lock.json", "-lock.yaml", ".lock.json")):
        return Syntax.LOCK_FILE
    return _by_ending(path) or Syntax.UNKNOWN


@lru_cache(1024)
def has_known_type(word: str) -> bool:
    """Whether a word is surely a file's name. `app.config.password` and `api.key` are not."""
    ending = word.lower().rpartition(".")[2]
    is_a_template = ending in ("example", "sample", "dist", "local", "j2", "tpl", "template")
    is_usual = ending in _BY_ENDING and ending not in ("key", "credentials", "config", "service")
    is_special = word.startswith(".env") or word.endswith("master.key")
    return is_special or ((is_usual or is_a_template) and _by_ending(word) is not None)
