"""Anthropic's betas. A field is refused without its beta, so the two go or stay together."""

from collections.abc import Collection

# These change how the model answers, and not where the prompt goes or stays. What they allow is
# inside a field that passes; a server tool that one allows is refused by its own type.
_HARMLESS = tuple(
    """
    interleaved-thinking- fine-grained-tool-streaming- structured-outputs- prompt-caching-
    token-efficient-tools- context-1m- context-management- output-128k- output-300k- effort-
    computer-use- extended-cache-ttl- compact- claude-code- thinking- dev-full-thinking-
    redact-thinking- task-budgets- mid-conversation- inline-tools- model-context-window-exceeded-
    advanced-tool-use- tool-search-tool-
    """.split()
)
# These go only where the settings let their field through.
BETAS_BY_FIELD = {
    "resumption": "resumption-",
    "thread": "message-threads-",
    "fallback_credit_token": "fallback-credit-",
    "billing_policy": "user-profiles-",
    "diagnostics": "cache-diagnosis-",
}


def that_pass(header: str, fields: Collection[str]) -> str:
    passing = (*_HARMLESS, *(beta for field, beta in BETAS_BY_FIELD.items() if field in fields))
    asked = map(str.strip, header.split(","))
    return ",".join(beta for beta in asked if beta.startswith(passing) and beta.isascii())
