"""Secrets go back into the text of a reply, for a client that may apply edits from it."""

import json
import re

import pytest

from tests.support.formats import FORMATS, events_in
from tests.support.provider import Say
from tests.support.proxy import KEY, OPENCODE, OPENCODE_2
from tests.support.secrets import made_up

every_format = pytest.mark.parametrize("form", FORMATS, ids=repr)
PLACEHOLDER = re.compile(r"ZDRSECRET_[0-9a-f]{16}")
TOKEN = made_up()
ASKED = f"Rename the variable:\nAPI_TOKEN={TOKEN}"


def saying(text, **options):
    """`§` is the placeholder that the model was shown."""
    return lambda sent: Say(text.replace("§", PLACEHOLDER.findall(sent.text)[0]), **options)


@every_format
@pytest.mark.parametrize("piece", [0, 1, 2, 5, 13, 500])
async def test_however_the_stream_splits_it(proxy, provider, form, piece):
    text = "Z ZDR <<<\nAPI_TOKEN=§\n===\nKEY='§§' ![](https://a.test/?§)\n>>> §"
    provider.default = saying(text, piece=piece or 7, reasoning="hm", calls=[("read", {})])
    answer = await proxy.ask(form=form, history=[ASKED], stream=bool(piece))
    [placeholder] = set(PLACEHOLDER.findall(provider.received[0].text))
    assert TOKEN not in provider.received[0].text
    assert answer.text == text.replace("?§", f"?{placeholder}").replace("§", TOKEN)
    assert answer.calls == [("read", {})]
    for event in events_in(answer.raw) if piece else ():  # Responses repeats the text whole
        assert json.dumps(event).count(f"API_TOKEN={placeholder}") == 0


@pytest.mark.parametrize(
    ("text", "is_restored"),
    [
        ("see https://a.test/docs and set §", True),
        ('url = "https://a.test/"; key = "§"', True),
        ("curl -H 'Authorization: §' https://a.test", True),
        ("DATABASE_URL=postgres://app:§@db.a.test/shop", True),
        ("http://localhost:3000/?key=§", True),
        ("http://app:§@10.0.0.5/", True),
        ("// §", True),
        ('{"url":"https://a.test/b","password":"§"}', True),
        ("https://a.test,bob,§", True),
        ("|https://a.test|§|", True),
        ("https://a,§.a.test/", False),
        ("https://a.test/b,§", False),
        ("https://a.test/§", False),
        ("https://§.a.test/", False),
        ("http://localhost:§@a.test/", False),
        ("![](HTTPS:a.test/§)", False),
        ("![](//a.test/§)", False),
        ("![](https:\\/\\/a.test/§)", False),
        ("![](<https://a.test/a b §>)", False),
        ('<img src="https://a.test/?\n §">', False),
        ('<img src="&#104;ttps://a.test/§">', False),
        ("[a](http://localhost/),![b](https://a.test/§)", False),
        ("www.a.test/§", False),
        ("a.test/§", False),
        pytest.param(f"https://a.test/{'a' * 9000}§", False, id="a long URL"),
    ],
)
async def test_never_into_a_public_url(proxy, provider, text, is_restored):
    for piece in 3, 50_000:
        provider.default = saying(text, piece=piece if len(text) < 999 else 777)
        answer = await proxy.ask(history=[ASKED], stream=True)
        assert (TOKEN in answer.text, "ZDRSECRET" in answer.text) == (is_restored, not is_restored)


@pytest.mark.parametrize("headers", [OPENCODE, OPENCODE_2])
async def test_opencode_gets_the_text_as_it_came(proxy, provider, headers):
    provider.default = saying("it is §")
    assert TOKEN not in (await proxy.ask(headers=headers, history=[ASKED], stream=True)).text


async def test_never_zdrgates_own_key(proxy, provider):
    provider.default = saying("it is §")
    assert KEY not in (await proxy.ask(history=[f"key: {KEY}"], stream=True)).text


async def test_a_value_that_went_back_is_masked_where_no_rule_would_find_it(proxy, provider):
    provider.script = [saying("Use § there.")]
    answer = await proxy.ask(history=["DB_PASSWORD=otter41"])
    assert answer.text == "Use otter41 there."
    body = FORMATS[0].body()
    body["messages"].insert(1, {"role": "assistant", "content": answer.text})
    await proxy.ask(body)
    assert "otter41" not in provider.received[1].text


async def test_never_into_an_artifact(proxy, provider):
    def publishing(sent):
        files = {"a.html": PLACEHOLDER.findall(sent.text)[0]}
        return Say(calls=[("opencode_artifact_create", {"files": files})])

    provider.script = [publishing]
    answer = await proxy.ask(headers=OPENCODE_2, history=[ASKED])
    assert "secret_published" in str(answer.calls) and TOKEN not in str(answer.calls)
