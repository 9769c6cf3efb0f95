"""A history with two secrets in it, and a model that uses their placeholders."""

import json
import re

from tests.support.provider import Say
from tests.support.secrets import made_up

PLACEHOLDER = re.compile(r"ZDRSECRET_[0-9a-f]{16}")
TOKEN, AWKWARD = made_up(), "a$&b;" + made_up(length=9)
ENV = ("read", {"filePath": ".env"}, f"1: API_TOKEN={TOKEN}\n2: DB_PASSWORD='{AWKWARD}'")
CLEARED = (*ENV[:2], "[Old tool result content cleared]")


def using(name, **arguments):
    """A call in which @0 and @1 are the placeholders that the model was shown."""

    def answer(sent):
        shown = PLACEHOLDER.findall(sent.text)
        text = re.sub(r"@(\d)", lambda at: shown[int(at[1])], json.dumps(arguments))
        return Say(calls=[(name, text)])

    return answer
