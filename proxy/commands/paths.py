"""Where a path leads, and what kind of file it is, by its text alone.

The client may be on another system than we are. A path that a command names may be a pattern: a
shell's glob, with `**` for any depth, and `UNKNOWN` for what only the running shell can know.
"""

import ntpath
import posixpath
import re
from enum import Enum, auto
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import unquote

UNKNOWN = "\x00"
UNKNOWN_NAME = f"{UNKNOWN}\x01"  # of a file or a commit, and so never an option
START = "\x02"  # the folder that the client works in
ROOT = "\x03"  # and the root of its repository
FROM_HOME = dict.fromkeys(("HOME", "USERPROFILE"), "~")
FROM_HOME |= {"LOCALAPPDATA": "~/AppData/Local", "APPDATA": "~/AppData/Roaming"}
LONGEST_PATH = 4096
_WINDOWS = re.compile(r"[a-z]:|\\\\", re.IGNORECASE)
_ROOTED = re.compile(rf"[/\\~{START}{ROOT}{UNKNOWN}]|[a-z]:", re.IGNORECASE)
# Other ways to name a drive: a device path, this machine's own share, and Git Bash's and WSL's.
_DRIVE = re.compile(
    r"^(?://[?.]/|//(?:localhost|127\.0\.0\.1)/|/mnt/|/cygdrive/|/)([a-z])[:$]?(?=/)"
)
_IGNORED_BY_WINDOWS = re.compile(r"(?<=[^/.])[. ]+(?=/|$)|(?<=[^/]{2}):[^/]*")  # or a stream's name
_NAMES = "|".join(FROM_HOME)
_VARIABLE = re.compile(rf"%({_NAMES})%|\$(?:env:)?({_NAMES})\b|\$\{{(?:env:)?({_NAMES})\}}", re.I)
_FILE_URL = re.compile(r"file://(?:localhost)?(?:/(?=[A-Za-z]:))?", re.IGNORECASE)
_WILD = re.compile(rf"[*?\[{UNKNOWN}]")

_ENV = re.compile(r"\.env(\..*)?", re.DOTALL)
_CREDENTIAL_NAME = re.compile(
    r"id_(rsa|dsa|ecdsa|ed25519)(?!.*\.pub$).*|.*\.(pem|key|p12|pfx|ppk|jks|keystore|kdbx)"
    r"|[._]netrc|\.npmrc|\.pypirc|\.pgpass|\.git-credentials|\.envrc|.+\.env|credentials(\.json)?"
)
_CREDENTIAL_PLACE = re.compile(
    r"(^|/)(\.(ssh|aws|gnupg|kube|azure)|\.config/(gcloud|gh)|run/secrets)(/|$)(?!.*\.pub$)"
    r"|(\.docker/config\.json|opencode/auth\.json|/etc/shadow|/proc/[^/]+/environ)$"
    r"|(^|/)\.?secrets/[^/.*]+(\.txt)?$"
)
_USUAL_SECRET_NAMES = (".env", ".env.local", "id_rsa", "id_ed25519", ".netrc", ".ssh", ".aws")


def is_windows(path: str) -> bool:
    return bool(_WINDOWS.match(path))


def with_slashes(path: str) -> str:
    return path.replace("\\", "/")


def normalised(path: str) -> str:
    return posixpath.normpath(with_slashes(path))


def name_of(path: str) -> str:
    return with_slashes(path).rstrip("/").rpartition("/")[2]


def program_name(path: str) -> str:
    return name_of(path).lower().removesuffix(".exe")


def from_home(text: str) -> str:
    """With each variable that names a folder of the user's, in any shell's spelling, filled in."""
    return _VARIABLE.sub(lambda found: FROM_HOME["".join(found.groups("")).upper()], text)


def from_url(path: str) -> str:
    """The path in a `file:` URL. Any other path stays as it is."""
    return unquote(path[url.end() :]) if (url := _FILE_URL.match(path)) else path


def joined(folder: str, path: str) -> str:
    return path if _ROOTED.match(path) else posixpath.join(folder, path)


def from_the_start(path: str) -> str:
    return path.removeprefix(f"{START}/").replace(START, ".")


def loosely(path: str, folder: str = "") -> str:
    """One spelling for all that may be the same file on some system. It is for denying."""
    whole = with_slashes(joined(folder, from_home(path)).lower())
    if whole.startswith("/") and not _DRIVE.match(whole) and folder[1:2] == ":":
        whole = folder[:2].lower() + whole
    return posixpath.normpath(_IGNORED_BY_WINDOWS.sub("", _DRIVE.sub(r"\1:", whole)))


def is_inside(path: str, folder: str) -> bool:
    """Either kind of slash separates, whatever this machine is."""
    if path.startswith("~") or re.match(r"file:", path, re.IGNORECASE):
        return False
    if _WINDOWS.match(folder):
        if re.match(r"[a-z]:(?![/\\])", path, re.IGNORECASE):  # relative to a drive's own folder
            return False
        root = ntpath.normcase(ntpath.normpath(folder))
        full = ntpath.normcase(ntpath.normpath(ntpath.join(folder, path)))
        return (full + "\\").startswith(root.rstrip("\\") + "\\")
    root = posixpath.normpath(folder).rstrip("/") + "/"
    whole = (posixpath.normpath(posixpath.join(folder, s)) for s in (path, with_slashes(path)))
    return not _WINDOWS.match(path) and all(f"{each}/".startswith(root) for each in whole)


def is_pattern(path: str) -> bool:
    return bool(_WILD.search(path))


def fixed_part(pattern: str) -> tuple[str, str]:
    """The folder in which all its matches lie, and the rest."""
    wild = _WILD.search(pattern)
    end = pattern.rfind("/", 0, wild.start() if wild else None) + 1
    return pattern[:end], pattern[end:]


def matches(path: str, pattern: str, *, or_is_below: bool = False) -> bool:
    """Both are normalised. An unknown folder may be any, and an unknown name is taken for none."""
    if UNKNOWN in name_of(pattern):
        return False
    names = path.split("/")
    reached = {0}  # how many of the names the pattern may have used up so far
    is_deep = False
    for part in pattern.split("/"):
        if part == "**" or UNKNOWN in part:
            reached, is_deep = set(range(min(reached), len(names) + 1)), True
            continue
        # To a shell, a wildcard never stands for a leading dot.
        dots = is_deep or part.startswith(".")
        fitting = (at for at in reached if at < len(names) and fnmatchcase(names[at], part))
        if not (reached := {at + 1 for at in fitting if dots or names[at][:1] != "."}):
            return False
    return or_is_below or len(names) in reached


def _plain_name(path: str) -> str:
    """Windows ignores a trailing dot or space, and what follows a colon names a stream."""
    return re.sub(r"^[a-z]:", "", name_of(path).lower()).partition(":")[0].rstrip(". ")


def is_env_file(path: str) -> bool:
    name = _plain_name(path)
    return name != ".env.example" and bool(_ENV.fullmatch(name))


def is_secret_file(path: str) -> bool:
    """Whether it usually holds secrets. A pattern counts if it starts as such a name does."""
    name = _plain_name(path := path[-LONGEST_PATH:])
    is_globbed = name[:1] not in "*?[" and any(fnmatchcase(n, name) for n in _USUAL_SECRET_NAMES)
    is_in_a_store = _CREDENTIAL_PLACE.search(with_slashes(path.lower()).rstrip("/"))
    is_named_so = is_env_file(path) or _CREDENTIAL_NAME.fullmatch(name)
    return bool(is_named_so or is_globbed or is_in_a_store)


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
        credentials service s3cfg gitconfig htpasswd ovpn sls toml vars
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
