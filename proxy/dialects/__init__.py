"""Wire formats. Each reads a request into a `Prompt` and carries its reply through the gate."""

from proxy.dialects.base import Dialect
from proxy.dialects.chat import Chat
from proxy.dialects.embeddings import Embeddings
from proxy.dialects.messages import Messages
from proxy.dialects.responses import Responses

CHAT, RESPONSES, MESSAGES, EMBEDDINGS = Chat(), Responses(), Messages(), Embeddings()
DIALECTS: tuple[Dialect, ...] = (CHAT, RESPONSES, MESSAGES, EMBEDDINGS)
