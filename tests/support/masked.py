"""What leaves of a history, with no server in between."""

import json

from tests.support.formats import CHAT
from tests.support.product import dialects
from tests.support.routing import admit, rules

RULES = rules(secrets={"mode": "mask"}, loops={"mode": "observe"})


def last_text(*history, in_force=RULES, sessions=None):
    """The last message as the provider gets it, in a session of its own."""
    sealed, _ = admit(in_force, dialects.CHAT, CHAT.body(["go", *history]), sessions=sessions)
    return json.loads(sealed.body)["messages"][-1]["content"]


def text_of(step):
    return step if isinstance(step, str) else step[-1]
