"""A language model's time in the terms that its users know."""

from .run import Run


def token_rate(run: Run) -> str:
    """Returns, say, "21.4 tokens/s, decoding after 512 tokens". It is empty for another model, or an emulated time."""
    context = run.info.context
    if context is None or not run.total_ms or run.emulated:
        return ""
    rate = 1000 * context.tokens / run.total_ms
    return f"{rate:,.0f} tokens/s, {context}" if rate >= 100 else f"{rate:.3g} tokens/s, {context}"
