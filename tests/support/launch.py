"""What a launch is locked to."""

from tests.support.product import LockSpec
from tests.support.routing import rules

URL, EGRESS = "http://127.0.0.1:8484", "http://127.0.0.1:8485"


def spec_for(zdrgate=None, **fields):
    in_force = rules(**{"routes": {}, "models": {}} | (zdrgate or {}))
    served = {name: name for name in in_force.router.usable}
    fields = {"token": "tok", "served": served, "session_header": "x-h"} | fields
    return LockSpec(in_force.config, in_force.router, URL, EGRESS, **fields)
