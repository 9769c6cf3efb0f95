"""What a client asked for."""

from collections.abc import Mapping
from dataclasses import dataclass

from proxy.clients.identity import Identity
from proxy.conversation import Caller, Json, Prompt
from proxy.dialects.base import Dialect


@dataclass(frozen=True, slots=True)
class Request:
    """`prompt` is a view of `body`: to rewrite one rewrites both."""

    dialect: Dialect
    headers: Mapping[str, str]
    body: Json
    prompt: Prompt
    caller: Caller

    @staticmethod
    def read(
        dialect: Dialect, identity: Identity, headers: Mapping[str, str], body: Json
    ) -> "Request":
        """Raises Refusal for a body of the wrong shape."""
        prompt = dialect.read(body)
        return Request(dialect, headers, body, prompt, identity.caller(headers, prompt))
