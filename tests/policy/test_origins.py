"""Every address here is only text to classify."""

import pytest

from tests.support.product import OriginPolicy, Origins
from tests.support.samples import LOCAL, METADATA

OPEN = r"""
    https://example.com example.com/a?b=file:///c localhost:3000 http://127.0.0.1:8080 about:blank
    http://[::1] http://10.0.0.1 http://192.168.1.1 http://100.64.0.1 wss://example.com
    https://example.com/169.254.169.254 http://169.254.169.254@example.com
    http://metadata.example.com http://169.253.255.255 http://169.255.0.0 http://100.100.100.199
    http://100.100.100.201 http://168.63.129.15 http://168.63.129.17 http://192.0.0.191
    http://192.0.0.193 http://[fe7f::1] http://[fec0::] http://[fd00:ec1:ffff::1]
    http://[fd00:ec3::] http://[fd20:ce::253] http://[fd20:ce::255] http://[2002:808:808::]
""".split()


def judge(url, **config):
    refusal = OriginPolicy(Origins(**config)).judge_url(url)
    return refusal and refusal.reason


@pytest.mark.parametrize(
    "url", [*METADATA, "http://\uff4detadata.google.internal", " \x00http://169.254.\n169.254\t"]
)
def test_metadata(url):
    assert judge(url) == "metadata_origin"


@pytest.mark.parametrize("url", [*LOCAL, "fi\nle:///etc/passwd"])
def test_local(url):
    assert judge(url) == "blocked_scheme"


@pytest.mark.parametrize("url", OPEN)
def test_open(url):
    assert judge(url) is None


@pytest.mark.parametrize(
    ("config", "url", "expected"),
    [
        ({"block": ["*.corp.test"]}, "a.b.CORP.test", "blocked_origin"),
        ({"block": ["*.corp.test"]}, "notcorp.test", None),
        ({"block": ["bücher.test"]}, "xn--bcher-kva.test", "blocked_origin"),
        ({"block": ["10.1.0.0/16"]}, "http://[::ffff:10.1.2.3]", "blocked_origin"),
        ({"block": ["10.1.0.0/16"]}, "10.2.0.0", None),
        ({"block": ["*.corp.test"], "allow": ["wiki.corp.test"]}, "wiki.corp.test", None),
        ({"block": ["a.test"], "allow": ["a.test"]}, "a.test", "blocked_origin"),
        ({"allow": ["169.254.169.254"]}, "169.254.169.254", None),
        ({"allow": ["169.254.0.0/16", "*"]}, "169.254.169.254", "metadata_origin"),
        ({"default": "deny", "allow": ["*.a.test"]}, "b.a.test", None),
        ({"default": "deny", "allow": ["*.a.test"]}, "localhost", "unlisted_origin"),
        ({}, "http://a b/", "undecided"),
    ],
)
def test_settings(config, url, expected):
    assert judge(url, **config) == expected


@pytest.mark.parametrize("entry", ["10.1.2.3", "10.0.0.0/8", "8.0.0.0/5", "10.1.*", "*.2.3"])
def test_a_decimal_that_spells_a_blocked_address(entry):
    policy = OriginPolicy(Origins(block=[entry]))
    assert policy.judge_mentions("go('10.66051')").reason == "blocked_origin"
    assert not policy.judge_mentions("[0.66052, 10.5, 192.192, -10.66051]")
