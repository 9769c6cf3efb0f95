"""zdrgate's own reviewer, which `run --review` starts."""

from proxy.clients.generic import Client
from proxy.conversation import Kind, Prompt

USER_AGENT = "zdrgate-review"


class ReviewerClient(Client):
    user_agent = USER_AGENT
    may_edit_by_text = False

    def kind(self, prompt: Prompt) -> Kind | None:
        return None if prompt.tools else Kind.REVIEW
