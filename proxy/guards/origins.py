"""Which hosts and URLs the agent may reach: in its calls, and again through the egress proxy."""

import html
import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

from ada_url import URL

from proxy import hosts
from proxy.commands import paths
from proxy.commands.effects import Touch
from proxy.commands.network import Destination, Spelling
from proxy.config import READ_ONLY, Config, Origins, Tools
from proxy.reasons import Reason, Refusal
from proxy.text_search import matches
from proxy.tool_calls import ToolAction, ToolRole

_OPENCODE_CATALOGUE = "models.opencode.ai"  # a list of models, fetched with no prompt


class EgressPolicy:
    def __init__(self, config: Config) -> None:
        self._egress = config.egress
        self._closed = config.tools.profile == READ_ONLY
        self._local_only = config.privacy.local_only
        self._origins = OriginPolicy(config.origins)

    def judge_name(self, host: str) -> Refusal | None:
        """Before it is resolved, so that a refused name causes no look-up."""
        if self._closed:
            return Refusal(Reason.EGRESS_CLOSED)
        if self._local_only and host in hosts.OPENROUTER:
            return Refusal(Reason.LOCAL_ONLY)
        if not self._origins.allow.names(host):
            if host in hosts.OPENCODE and host != _OPENCODE_CATALOGUE:
                return lifted_by(Reason.ZEN_HOST, host)
            if self._egress.model_providers == "deny" and host in hosts.MODEL_VENDORS:
                return lifted_by(Reason.PROVIDER_HOST, host)
        return self._origins.judge_host(host)

    def judge_answer(self, host: str, address: str) -> Refusal | None:
        """An allowed name may not lead to a blocked address, unless it is a metadata name."""
        allow = self._origins.allow
        if host in hosts.METADATA and allow.names(host):
            return None
        if refusal := self._origins.judge_blocks(address):
            return refusal
        is_public = all(each.is_global for each in hosts.addresses_in(address)[-1:])
        is_allowed = self._egress.private_networks == "allow" or host in allow or address in allow
        if is_public or is_allowed:
            return None
        return lifted_by(Reason.PRIVATE_NETWORK, host)


_WEB = ("http:", "https:", "ws:", "wss:")
_WRAPPER = re.compile(r"(?:(?:view-source|blob|filesystem):[\x00-\x20]*)+", re.IGNORECASE)
# What a browser or a fetcher would act on itself, unlike an application's own postgres: or s3:.
_LOCAL_SCHEMES = re.compile(
    r"(file|jar|javascript|vbscript|about|chrome[\w-]*|devtools|edge|resource|moz-extension"
    r"|ftp|gopher|dict|netdoc|php|smb):"
)
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*:", re.IGNORECASE)
_HOST_AND_PORT = re.compile(r"[^/\\:]+:\d+(?:[/\\?#]|$)")
_PATH = re.compile(r"/(?!/)|\\|\.\.?(?:[/\\]|$)|~|[a-z]:[/\\]", re.IGNORECASE)
_IGNORED_BY_BROWSERS = dict.fromkeys(map(ord, "\t\n\r"))
_CONTROLS_AND_SPACE = "".join(map(chr, range(0x21)))

# In running text: whatever follows `//`, and anything dotted or with colons that may be a host.
AUTHORITY = re.compile(
    r"(?:(?<![a-z])(https?|wss?):[/\\]+|(?<![^:'\"`=(])//)([^\s/'\"`<>?#(),;]+)", re.I
)
BARE_HOST = re.compile(r"(?<![\w.:-])(?:[\w-]++(?>\.[\w-]++)++|[0-9a-f]*+:[0-9a-f:.]++)", re.I)
_DECIMAL = re.compile(r"(0|-\d++|[1-9]\d*+)\.\d{1,4}", re.ASCII)  # `0251.1` is octal
_PLAIN_NAME = re.compile(r"(?>[\w-]++\.)++[A-Za-z][\w-]*+", re.ASCII)
_LONGEST_HOST = 1024
_SCRIPT_ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|u\{([0-9a-f]{1,4})\}|(/))", re.I)
_LOCAL_URL_IN_SCRIPT = re.compile(
    r"(?<![\w.-])(file:[/\\]+[\w~.$%]|file:///|view-source:\w|(chrome|devtools)://)", re.IGNORECASE
)


def lifted_by(reason: Reason, host: str) -> Refusal:
    return Refusal(reason, allow=f'allow = ["{host}"]')


class OriginPolicy:
    def __init__(self, config: Origins) -> None:
        self._open = config.default == "allow"
        self._block = hosts.HostList(config.block)
        self.allow = hosts.HostList(config.allow)

    def judge_blocks(self, host: str) -> Refusal | None:
        """Judge a canonical host by the block lists alone."""
        if self._block.names(host):
            return Refusal(Reason.BLOCKED_ORIGIN)
        if self.allow.names(host):
            return None
        if host in hosts.METADATA:
            return lifted_by(Reason.METADATA_ORIGIN, host)
        return lifted_by(Reason.BLOCKED_ORIGIN, host) if host in self._block else None

    def judge_host(self, host: str) -> Refusal | None:
        if refusal := self.judge_blocks(host):
            return refusal
        return None if self._open or host in self.allow else lifted_by(Reason.UNLISTED_ORIGIN, host)

    def judge_url(self, text: str, *, browser: bool = True) -> Refusal | None:
        """Judge what a browser would open. Other programs may also take schemes of their own."""
        text = text.translate(_IGNORED_BY_BROWSERS).strip(_CONTROLS_AND_SPACE).strip()
        if wrapper := _WRAPPER.match(text):
            inner = self.judge_url(text[wrapper.end() :])
            return inner or Refusal(Reason.BLOCKED_SCHEME)
        if not text or re.fullmatch(r"about:blank([?#].*)?", text, re.IGNORECASE):
            return None
        if text[:5].lower() == "data:":
            return self._judge_data(text)
        if _PATH.match(text):
            blocked = Refusal(Reason.BLOCKED_SCHEME) if browser else None
            return (self.judge_authority(text) if text[:2] == "\\\\" else None) or blocked
        return self._judge_address(text, browser)

    def _judge_address(self, text: str, browser: bool) -> Refusal | None:
        scheme = _SCHEME.match(text)
        if scheme and (name := scheme[0].lower()) not in _WEB:
            if _LOCAL_SCHEMES.fullmatch(name):
                return Refusal(Reason.BLOCKED_SCHEME)
            if not _HOST_AND_PORT.match(text):
                rest = text[scheme.end() :]
                has_host = rest.startswith("//")  # if not, it may be user:password@host
                as_host = self.judge_authority(rest if has_host else text, blocks_only=not has_host)
                return as_host or (Refusal(Reason.BLOCKED_SCHEME) if browser else None)
            scheme = None
        try:
            url = URL(text if scheme else f"http://{text}")
        except ValueError:
            undecided = Refusal(Reason.UNDECIDED, problem="The URL does not parse")
            return self.judge_mentions(text) or (undecided if browser else None)
        rest = text[scheme.end() :] if scheme else text
        as_curl_reads = None if browser else self.judge_authority(rest)
        return self.judge_host(hosts.host_of(url)) or as_curl_reads

    def _judge_data(self, url: str) -> Refusal | None:
        """A page that the agent has written is as good as a script of its own."""
        kind, _, content = url.partition(",")
        content = unquote(content)
        if kind.lower().rstrip().endswith("base64"):
            try:
                content = b64decode(content.partition("#")[0] + "==").decode(errors="replace")
            except ValueError:
                return Refusal(Reason.UNDECIDED, problem="The data: URL does not decode")
        return self.judge_page_script(html.unescape(content))

    def judge_page_script(self, script: str) -> Refusal | None:
        script = _SCRIPT_ESCAPE.sub(lambda m: m[4] or chr(int(m[1] or m[2] or m[3], 16)), script)
        if any(matches(_LOCAL_URL_IN_SCRIPT, script)):
            return Refusal(Reason.BLOCKED_SCHEME)
        return self.judge_mentions(script)

    def judge_authority(self, text: str, *, blocks_only: bool = True) -> Refusal | None:
        """Judge `[user@]host[:port][/...]` as curl or ssh reads it: a backslash ends nothing."""
        authority = re.split(r"[/?#]", text.lstrip("/\\"), maxsplit=1)[0].rpartition("@")[2]
        bracketed = re.match(r"\[([^\]]*)\]", authority)
        judge = self.judge_blocks if blocks_only else self.judge_host
        without_port = re.split(r"[:\\]", authority)[0]
        for spelling in [bracketed[1]] if bracketed else [authority, without_port]:
            with suppress(ValueError):
                return judge(hosts.canonical(spelling if ":" in spelling else unquote(spelling)))
        return None

    def judge_mentions(self, text: str) -> Refusal | None:
        """Judge every host that code names. A lone word or number is a host only after `//`."""
        for scheme, authority in dict.fromkeys(m.groups() for m in matches(AUTHORITY, text)):
            whole = bool(scheme) and authority != "www.w3.org"  # a namespace, not a request
            for reading in (authority, authority.partition("\\")[0]):
                if refusal := self.judge_authority(reading, blocks_only=not whole):
                    return refusal
        for word in dict.fromkeys(m[0] for m in matches(BARE_HOST, text)):
            if refusal := self._judge_word(word):
                return refusal
        return None

    def _judge_word(self, word: str) -> Refusal | None:
        if len(word) > _LONGEST_HOST or word.count(":") == 1:
            return None
        # Both `10.5` and `169.16689662` spell addresses, but the first is surely a number.
        if _DECIMAL.fullmatch(word):
            return None
        if _PLAIN_NAME.fullmatch(word):  # such as `document.body`, which needs no parser
            return self.judge_blocks(word.lower())
        return self.judge_authority(word)


MAX_JUDGED_CHARACTERS = 2**20

# With no workspace to go by, these are still no part of any project.
_OUTSIDE = re.compile(
    r"(/(etc|proc|sys|dev|run|boot|private/etc|var/(log|lib|run))|[a-z]:/windows)(/|$)"
    r"|(/root|(/home|([a-z]:)?/users)/[^/]+)(/?$|/(\.|library/|appdata/))",
    re.IGNORECASE,
)


class Destinations:
    def __init__(self, tools: Tools, origins: OriginPolicy) -> None:
        self._allow_host_code = tools.allow_host_code
        self._workspace = tools.workspace
        self._origins = origins

    def judge(self, use: ToolAction) -> Refusal | None:
        if use.role is ToolRole.HOST_CODE and not self._allow_host_code:
            return Refusal(Reason.HOST_CODE)
        uploads = use.effects.paths(Touch.UPLOADS)
        texts = (*use.urls, *use.likely_urls, *use.links, *use.file_urls, *use.scripts, *uploads)
        if any(len(text) > MAX_JUDGED_CHARACTERS for text in texts):
            return Refusal(Reason.UNDECIDED, problem="A URL or script is over 1 MiB")
        return next(filter(None, self._refusals(use)), None)

    def _refusals(self, use: ToolAction) -> Iterator[Refusal | None]:
        origins = self._origins
        yield from map(origins.judge_url, use.urls)
        yield from (self._judge_likely_url(use.tool, url) for url in use.likely_urls)
        yield from (origins.judge_url(link, browser=False) for link in use.links)
        yield from map(self._judge_file, use.file_urls)
        yield from map(origins.judge_page_script, use.scripts)
        if any(map(paths.is_secret_file, use.effects.paths(Touch.UPLOADS))):
            yield Refusal(Reason.SECRET_FILE)
        yield from map(self._judge_destination, use.effects.hosts)

    def _judge_destination(self, destination: Destination) -> Refusal | None:
        spelling, text = destination
        if spelling is Spelling.URL:
            return self._origins.judge_url(text, browser=False)
        if spelling is Spelling.TEXT:
            return self._origins.judge_mentions(text)
        return self._origins.judge_authority(text, blocks_only=spelling is Spelling.MAYBE_A_HOST)

    def _judge_likely_url(self, tool: str, url: str) -> Refusal | None:
        refusal = self._origins.judge_url(url)
        if refusal and refusal.reason is Reason.UNDECIDED:
            return None  # what does not parse is no URL at all: a template, a name or a search
        is_a_programs_own = not self._origins.judge_url(url, browser=False) and "://" in url
        if refusal and is_a_programs_own:
            remedy = f'If this tool opens no page, the user can add [tools.arguments."{tool}"].'
            return Refusal(refusal.reason, remedy=remedy)
        return refusal

    def _judge_file(self, url: str) -> Refusal | None:
        """An editor or a language server names the project's files by URL."""
        spelled = paths.with_slashes(paths.from_url(re.split(r"[?#]", url)[0]))
        if paths.is_secret_file(path := paths.normalised(spelled)):
            return Refusal(Reason.SECRET_FILE)
        workspace = self._workspace
        is_ours = paths.is_inside(path, workspace) if workspace else not _OUTSIDE.match(path)
        is_plain = path.isprintable() and not spelled.startswith("//")  # not a network share
        return None if is_ours and is_plain else Refusal(Reason.BLOCKED_SCHEME)
