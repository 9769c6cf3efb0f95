"""Keys that stand alone: those with their vendor's prefix, and private keys.

A private key is masked line by line, so that line numbers and an edit beside it still hold.
"""

import re
from collections.abc import Iterator
from string import ascii_letters, digits

from proxy.secrets import SecretKind, Span
from proxy.secrets.values import is_example, looks_random
from proxy.text_search import MultiPatternSearch, as_ascii

# The prefix, and how many characters at least come after it.
VENDORS = {
    "OpenAI, Anthropic, OpenRouter, DeepSeek, Langfuse": ("sk-", 30),
    "Stripe, Clerk": ("[sr]k_(?:live|test|prod)_", 16),
    "ElevenLabs": ("sk_", 32),
    "Stripe webhooks": ("whsec_", 24),
    "GitHub": ("gh[pousr]_|github_pat_", 30),
    "GitLab": ("gl(?:pat|ptt|rt|dt|oas|cbt|soat|agent|ft|ffct|imt|wt)-|GR1348941", 20),
    "Slack": ("xox[abeprs][-.]|xapp-", 20),
    "Slack webhooks": (r"(?<=hooks\.slack\.com/services/)", 40),
    "Discord webhooks": (r"(?<=discord\.com/api/webhooks/)", 60),
    "AWS": ("A[KS]IA(?=[A-Z0-9]{16}\\b)|ABSK(?=.{60})", 16),
    "Amazon Bedrock": ("bedrock-api-key-", 20),
    "Cloudflare": ("cf(?:ut|at|k)_", 32),
    "Google": ("AIza", 35),
    "Google OAuth": (r"GOCSPX-|ya29\.|1//0(?=[\w-]{40})", 24),
    "Azure": (r"(?=[\w~.-]{3}\dQ~)", 34),
    "Alibaba": ("LTAI", 16),
    "Tencent": ("AKID", 32),
    "DigitalOcean": ("do[opr]_v1_", 60),
    "Heroku": ("HRKU-", 30),
    "Fly.io": ("fo1_|fm[12][ar]?_", 40),
    "Netlify": ("nf[pcoub]_", 32),
    "Vercel": ("vc[pkiar]_", 24),
    "Render": ("rnd_", 24),
    "npm": ("npm_", 36),
    "PyPI": ("pypi-Ag", 40),
    "RubyGems": ("rubygems_", 48),
    "NuGet": ("oy2", 43),
    "Docker": ("dckr_[op]at_", 24),
    "JFrog": ("AKCp|cmVmdGtu", 50),
    "Hugging Face": ("hf_|api_org_", 30),
    "Groq": ("gsk_", 40),
    "xAI": ("xai-", 40),
    "Perplexity": ("pplx-", 40),
    "Replicate": ("r8_", 30),
    "Cerebras": ("csk-", 40),
    "Fireworks": ("fw_", 22),
    "NVIDIA": ("nvapi-", 40),
    "LangSmith": ("lsv2_(?:pt|sk)_", 32),
    "Pinecone": ("pcsk_", 40),
    "Tavily": ("tvly-", 24),
    "SendGrid": (r"SG\.", 60),
    "Mailgun": ("key-(?=[0-9a-z]{32}\\b)", 32),
    "Mailchimp": (r"(?=[0-9a-f]{32}-us\d)", 36),
    "Brevo": ("x(?:keys|smtps)ib-", 60),
    "Resend": ("re_(?=[A-Za-z0-9]{8}_?[A-Za-z0-9]{20})", 28),
    "Twilio": ("SK(?=[0-9a-f]{32}\\b)", 32),
    "Telegram": (r"(?:bot)?\d{8,10}:A", 34),
    "Shopify": ("shp(?:at|ca|pa|ss)_", 32),
    "Square": ("sq0(?:atp|csp)-|EAAA(?=[\\w-]{60}(?![\\w+/]))", 22),
    "Facebook": ("EAA[CGM](?=[A-Za-z0-9]{90})", 90),
    "Supabase": ("sbp_|sb_secret_", 24),
    "PlanetScale": ("pscale_(?:tkn|pw|oauth)_", 32),
    "Neon": ("napi_(?=[a-z0-9]{50})|npg_", 12),
    "Databricks": ("dapi", 32),
    "Vault": (r"hv[sbr]\.", 24),
    "Terraform": (r"[A-Za-z0-9]{14}\.atlasv1\.", 40),
    "Doppler": (r"dp\.(?:pt|st|ct|sa)\.", 40),
    "1Password": ("ops_eyJ", 60),
    "age": ("AGE-SECRET-KEY-1", 58),
    "Pulumi": ("pul-", 40),
    "Tailscale": ("tskey-", 24),
    "Grafana": ("glsa_|glc_", 32),
    "Sentry": ("sntry[su]_", 40),
    "New Relic": ("NR(?:AK|II|AA)-", 27),
    "Dynatrace": (r"dt0c01\.", 60),
    "PostHog": ("phx_", 40),
    "Sonar": ("sq[upa]_", 40),
    "CircleCI": ("CCIP(?:AT|RJ)_", 40),
    "Buildkite": ("bkua_", 40),
    "Atlassian": ("ATATT3|ATCTT3|ATBB", 28),
    "Linear": ("lin_(?:api|oauth)_", 40),
    "Notion": ("ntn_|secret_(?=[A-Za-z0-9]{43}\\b)", 40),
    "Figma": ("figd_", 36),
    "Postman": ("PMAK-", 50),
    "Airtable": (r"pat[A-Za-z0-9]{14}\.", 64),
    "HubSpot": (r"pat-(?:na|eu)\d-", 36),
    "Mapbox": (r"sk\.eyJ", 40),
    "Dropbox": (r"sl\.(?=[\w.-]{120})", 120),
}
# What the sieve looks for where the prefix is no part of the key, or begins with anything at all
_CUES = {
    "Slack webhooks": r"slack\.com/services/",
    "Discord webhooks": "api/webhooks/",
    "Azure": r"\dQ~",
    "Mailchimp": r"-us\d",
    "Telegram": r"\d:A",
    "Terraform": r"\.atlasv1\.",
    "JSON web tokens": "eyJ",
    "Private keys": "PRIVATE KEY",
}
_LOOKAHEAD = re.compile(r"\(\?=(?:[^()]|\([^()]*\))*\)")  # which the sieve cannot do
_PLAIN_PREFIXES = {name: _LOOKAHEAD.sub("", start) for name, (start, _) in VENDORS.items()}
_SIEVE = MultiPatternSearch([f"(?-i:{cue})".encode() for cue in (_PLAIN_PREFIXES | _CUES).values()])
_WORD_SIGNS = ascii_letters + digits + "_.:+/=~-"
_REST_OF_WORD = re.compile(r"[\w.:+/=~-]*+", re.ASCII)
_SHORTEST_KEY, _LONGEST_LEAD = 16, 64
_IN_A_CHECKSUM = re.compile(r"(?:sha\d{1,3}-|h1:)[A-Za-z0-9+/]*\Z")  # as lock files have them
_LONGEST_CHECKSUM = 96
_UNLIKE_A_NAME = re.compile(r"[0-9]|[A-Z](?:[A-Z][a-z]|[A-Z]{15})")
_START = r"(?:(?<![A-Za-z0-9+])|(?<=\\[nrt]))"
_PREFIXES = "|".join(rf"(?:{start})(?=[\w+/=~.-]{{{size}}})" for start, size in VENDORS.values())
_BODY = r"(?P<body>[\w~-]++(?>[+/.][\w~+/-]{6,}+)*+={0,2}(?:[0-9A-F]{8})?)"
_KEY = re.compile(f"{_START}(?:{_PREFIXES}){_BODY}", re.ASCII)
_JWT = re.compile(_START + r"eyJ[\w-]{8,}+\.ey[\w-]{8,}+\.[\w-]{16,}+", re.ASCII)


def find(text: str) -> list[Span]:
    hits = [end for _, end in _SIEVE.hits(as_ascii(text))]
    return [*_private_keys(text), *_vendor_keys(text, hits)] if hits else []


def _words_around(text: str, hits: list[int]) -> Iterator[tuple[int, int]]:
    end = 0
    for hit in hits:
        if hit > end:
            before = text[max(end, hit - _LONGEST_LEAD) : hit]
            start = hit - len(before) + len(before.rstrip(_WORD_SIGNS))
            end = _REST_OF_WORD.match(text, hit).end()  # type: ignore[union-attr]
            if end - start >= _SHORTEST_KEY:
                yield start, end


def _vendor_keys(text: str, hits: list[int]) -> Iterator[Span]:
    for start, end in _words_around(text, hits):
        if not _UNLIKE_A_NAME.search(word := text[start:end]):
            continue
        for key in _KEY.finditer(text, start, end):
            lead = text[max(key.start() - _LONGEST_CHECKSUM, 0) : key.start()]
            is_none = is_example(key[0]) or _IN_A_CHECKSUM.search(lead)
            if _is_no_phrase(key["body"]) and not is_none:
                yield Span(*key.span(), SecretKind.VENDOR)
        for token in _JWT.finditer(text, start, end) if ".ey" in word else ():
            yield Span(*token.span(), SecretKind.JWT)


def _is_no_phrase(body: str) -> bool:
    """`sk-learn-is-a-library-for-python` has a prefix too."""
    longest = max(re.split(r"[-_./]", body[:200]), key=len)
    is_one_case = longest.isupper() or any(map(str.isdigit, longest))
    return looks_random(body) or (len(longest) >= 16 and is_one_case)


_MARKER = re.compile(r"-----(BEGIN|END) [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----")
_BASE64 = re.compile(r"(?:\\{1,4}[nr])?([A-Za-z0-9+/]++={0,2})")
# What may stand between a key's last line and its END: a line end, and the next line's label.
_LAST_GAP = re.compile(r"""["',+ ]{0,9}(?:\r?\n|\\{1,4}[nr]|$)""")
_LONGEST_KEY = 16_384
_LONGEST_GAP = 300


def _private_keys(text: str) -> Iterator[Span]:
    markers = list(_MARKER.finditer(text)) if "PRIVATE KEY" in text else []
    edges = [0, *(edge for marker in markers for edge in marker.span()), len(text)]
    for number, marker in enumerate(markers):
        is_added_by_a_diff = text[max(marker.start() - 2, 0) : marker.start()] in ("+", "\n+")
        if marker[1] == "BEGIN":
            end = min(edges[2 * number + 3], marker.end() + _LONGEST_KEY)
            lines = _adjoining(_lines(text, marker.end(), end), marker.end())
        elif number == 0 or markers[number - 1][1] == "END":
            start = max(edges[2 * number], marker.start() - _LONGEST_KEY)
            lines = _adjoining(_lines(text, start, marker.start())[::-1], marker.start())
        else:
            continue
        for start, end in lines:
            yield Span(start + is_added_by_a_diff, end, SecretKind.PRIVATE_KEY)


def _lines(text: str, start: int, end: int) -> list[tuple[int, int]]:
    """Each long run of base64, and the short one that may end them."""
    lines: list[tuple[int, int]] = []
    after_a_full_line = False
    for run in _BASE64.finditer(text, start, end):
        size = len(run[1])
        if size >= 60 or (size >= 24 and looks_random(run[1])):
            lines.append(run.span(1))
            after_a_full_line = size >= 60
        elif after_a_full_line and size >= 4 and _LAST_GAP.match(text, run.end(), end):
            is_base64 = size % 4 == 0 or run[1].startswith("+") or looks_random(run[1])
            if is_base64 and run.start() - lines[-1][1] <= _LONGEST_GAP:
                lines.append(run.span(1))
            after_a_full_line = False
    return lines


def _adjoining(lines: list[tuple[int, int]], position: int) -> Iterator[tuple[int, int]]:
    for start, end in lines:
        if min(abs(start - position), abs(end - position)) > _LONGEST_GAP:
            return
        yield start, end
        position = end if end > position else start
