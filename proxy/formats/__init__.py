"""Wire formats. Each reads a request into a `Prompt` and carries its reply through the gate."""

from proxy.formats.base import Dialect
from proxy.formats.chat import Chat, Embeddings
from proxy.formats.messages import Messages
from proxy.formats.responses import Responses

CHAT, RESPONSES, MESSAGES, EMBEDDINGS = Chat(), Responses(), Messages(), Embeddings()
DIALECTS: tuple[Dialect, ...] = (CHAT, RESPONSES, MESSAGES, EMBEDDINGS)
