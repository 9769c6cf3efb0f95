"""Host names and addresses, read as a browser reads them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from ada_url import URL

Address = IPv4Address | IPv6Address


def _networks(text: str) -> list[IPv4Network | IPv6Network]:
    return list(map(ip_network, text.split()))


_LOCAL_NAME = re.compile(r"[^.:]+|.*\.(localhost|local|internal|lan|home\.arpa)")
_IPV4_IN_LOW_BITS = _networks("::/96 ::ffff:0:0/96 ::ffff:0:0:0/96 64:ff9b::/96 64:ff9b:1::/48")


def host_of(url: URL) -> str:
    return url.hostname.strip("[]").rstrip(".")


def canonical(host: str) -> str:
    """The one spelling of a host. Raises ValueError if a browser would not accept it."""
    if ":" in host:
        return str(IPv6Address(host.strip("[]").partition("%")[0]))
    url = URL(f"http://{host}/")
    if url.href != f"http://{url.hostname}/":
        raise ValueError("not a bare host")
    return host_of(url)


def addresses_in(host: str) -> list[Address]:
    """The address that a canonical host spells, and any IPv4 address inside it. None for a name."""
    if ":" not in host and not host[-1:].isdigit():
        return []
    try:
        address = ip_address(host.partition("%")[0])
    except ValueError:
        return []
    if isinstance(address, IPv6Address):
        if address.sixtofour:
            return [address, address.sixtofour]
        if int(address) > 1 and any(address in network for network in _IPV4_IN_LOW_BITS):
            return [address, IPv4Address(int(address) & 0xFFFFFFFF)]
    return [address]


class HostList:
    """Hosts, host globs and CIDRs. Raises ValueError for an entry that is none of these."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._exact: set[str] = set()
        self._globs: list[str] = []
        self._networks = []
        for entry in entries:
            try:
                if "/" in entry:
                    self._networks.append(ip_network(entry, strict=False))
                elif "*" in entry and ":" not in entry:
                    self._globs.append(entry.lower().rstrip("."))
                else:
                    self._exact.add(canonical(entry))
            except ValueError:
                problem = f"{entry!r} is not a host, a host glob or a CIDR"
                raise ValueError(f"{problem}; leave out any scheme or port") from None

    def names(self, host: str) -> bool:
        """Whether an entry is exactly this host."""
        spellings = [host, *map(str, addresses_in(host))] if self._exact else []
        return not self._exact.isdisjoint(spellings)

    def __contains__(self, host: str) -> bool:
        if self.names(host) or any(fnmatchcase(host, glob) for glob in self._globs):
            return True
        addresses = addresses_in(host) if self._networks else []
        return any(address in network for address in addresses for network in self._networks)


METADATA = HostList(
    """
    169.254.0.0/16 fe80::/10 fd00:ec2::/32 100.100.100.200 168.63.129.16 192.0.0.192
    fd20:ce::254 fd00:c1::a9fe:a9fe fd00:42::42 fd00:a9fe:a9fe::1 fd00:100::100:200
    metadata metadata.google.internal metadata.goog instance-data instance-data.ec2.internal
    instance-data.*.compute.internal metadata.tencentyun.com api.metadata.cloud.ibm.com
    metadata.exoscale.com
    """.split()
)
OPENCODE = HostList(["opencode.ai", "*.opencode.ai"])
OPENROUTER = HostList(["openrouter.ai", "*.openrouter.ai"])
# The well-known ones. No list is complete: origins.default = "deny" is the airtight form.
MODEL_VENDORS = HostList(
    """
    openrouter.ai *.openrouter.ai api.openai.com chatgpt.com *.openai.azure.com
    *.services.ai.azure.com *.cognitiveservices.azure.com api.anthropic.com
    generativelanguage.googleapis.com *aiplatform.googleapis.com cloudcode-pa.googleapis.com
    bedrock*.amazonaws.com bedrock*.api.aws *.api.openai.com
    *.githubcopilot.com models.github.ai api.x.ai api.mistral.ai
    api.deepseek.com api.groq.com api.together.xyz api.together.ai api.fireworks.ai
    api.cerebras.ai api.deepinfra.com api.cohere.com api.cohere.ai api.perplexity.ai
    api.moonshot.ai api.moonshot.cn api.kimi.com api.z.ai open.bigmodel.cn api.minimax.io
    dashscope*.aliyuncs.com integrate.api.nvidia.com router.huggingface.co ai-gateway.vercel.sh
    gateway.ai.cloudflare.com ollama.com opncd.ai mcp.exa.ai search.parallel.ai
    *.firecrawl.dev *.tavily.com *.tinyfish.ai
    """.split()
)

# Narrower than `ipaddress.is_private`, which also admits ranges that lead to the internet (6to4).
_PRIVATE = _networks("127.0.0.0/8 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 0.0.0.0/32")
_PRIVATE += _networks("::1/128 fc00::/7")


def _plain_address(host: str) -> Address | None:
    with suppress(ValueError):
        address = ip_address(host)
        return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address
    return None


@lru_cache(16)
def is_loopback(host: str) -> bool:
    address = _plain_address(host)
    return address.is_loopback if address else host == "localhost"


def are_apart(one: str, other: str) -> bool:
    """Whether each can have its own server on one port. `0.0.0.0` or a name may be any address."""
    addresses = {_plain_address(one), _plain_address(other)}
    return len(addresses) == 2 and all(each and not each.is_unspecified for each in addresses)


def is_private(host: str) -> bool:
    """Whether an address is on this machine, a LAN or a VPN. False for a name."""
    address = _plain_address(host)
    return bool(address and any(address in net for net in _PRIVATE)) and host not in METADATA


def is_local_url(url: str) -> bool:
    """Whether it leads to a private address, or to a name that only a local network resolves."""
    try:
        host = host_of(URL(url if "://" in url else f"http://{url}"))
    except ValueError:
        return False
    return is_private(host) or bool(_LOCAL_NAME.fullmatch(host))


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_exempt(host: str, port: int, no_proxy: str) -> bool:
    """As curl reads NO_PROXY: domains with all below them, addresses and networks. Ports too."""
    for entry in no_proxy.lower().replace(",", " ").split():
        if with_a_port := re.fullmatch(r"(\[.*\]|[^:]*):(\d+)", entry):
            entry = with_a_port[1] if int(with_a_port[2]) == port else ""
        try:
            address = ip_address(host)
        except ValueError:
            is_named = entry.strip("*.") and f".{host}".endswith(f".{entry.strip('*.')}")
        else:
            is_named = False
            with suppress(ValueError):
                is_named = address in ip_network(re.sub(r"[][]", "", entry), strict=False)
        if is_named:
            return True
    return no_proxy.strip() == "*"
