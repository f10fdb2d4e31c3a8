"""Translators from each provider's wire format to neutral values. None imports an SDK."""

from agenttrace.core.wire import Dialect
from agenttrace.providers.anthropic import MESSAGES


def dialect_for(path: str) -> Dialect | None:
    """The wire format of a POST to this path; None when it is not a model call."""
    path = "/" + path.partition("?")[0].strip("/")
    if path.endswith("/messages"):
        # OpenAI's assistants have `/threads/{id}/messages`, which only stores one.
        return None if "/threads/" in path else MESSAGES
    if path.endswith("/chat/completions"):
        from agenttrace.providers.openai_chat import CHAT

        return CHAT
    if path.endswith(("/responses", "/responses/compact")):
        from agenttrace.providers.openai_responses import RESPONSES

        return RESPONSES
    return None
