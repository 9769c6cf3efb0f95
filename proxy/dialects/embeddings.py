"""OpenAI embeddings: no history, no tools and no stream."""

from proxy.conversation import Json, Judge, Prompt
from proxy.dialects.base import Dialect, content, invalid
from proxy.dialects.chat import ChatReply
from proxy.dialects.reply import Reply


class Embeddings(Dialect):
    path = "/embeddings"
    history = "input"
    fields = frozenset({"model", "input", "dimensions", "encoding_format", "input_type"})
    needs_listing = False

    def tool_name(self, tool: Json) -> str | None:
        return None

    def read_history(self, body: Json, prompt: Prompt) -> None:
        if not isinstance(body.get("input"), str | list):
            raise invalid("`input` must be a string or a list")
        for entry in body["input"] if isinstance(body["input"], list) else ():
            if isinstance(entry, dict):  # multimodal input
                content(entry, "content", prompt)

    def instruct(self, body: Json, sentence: str) -> None:
        """There is no model to tell."""

    def reply(self, judge: Judge) -> Reply:
        return EmbeddingsReply(judge, self.error)


class EmbeddingsReply(ChatReply):
    def _whole(self, body: Json) -> None:
        if not isinstance(body["data"], list) or "choices" in body:
            raise TypeError
