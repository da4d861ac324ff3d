"""All that is known of how a reply came about."""

import json
import shlex
import time
from contextlib import suppress

from playground.core.events import Cost
from playground.core.params import describe_params
from playground.core.reply import Reply
from playground.core.request_record import Header, HttpRequestRecord, LocalPromptRecord
from playground.formatting.summary import score_words, status_words


def facts(reply: Reply) -> dict[str, str]:
    """Return the rows of the details dialog by their labels. An unknown one is empty."""
    usage, use, record = reply.usage, reply.context_use, reply.request_record
    counts = (
        (usage.prompt_tokens, "in the prompt"),
        (usage.cached_tokens or None, "of them cached"),
        (reply.written if usage.completion_tokens is None else usage.completion_tokens, "written"),
        (usage.reasoning_tokens or None, "of them reasoning"),
    )
    speed = ((reply.ttft_s, "{:.3f} s to the first token"), (reply.tokens_per_s, "{:.1f} tok/s"))
    perplexity = reply.perplexity and f"perplexity {reply.perplexity:.3f} · {score_words(reply)}"
    local = {}
    if isinstance(record, LocalPromptRecord) and use:
        context = f"{use[0]:,} of {use[1]:,} tokens ({use[0] / use[1]:.0%})"
        local = {"runs on": record.placement, "context": context}
    return {
        "model": str(reply.model),
        "asked": time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(reply.created)),
        "status": status_words(reply),
        "settings": " · ".join([reply.request.mode, *describe_params(reply.request.params)]),
        **local,
        "tokens": " · ".join(f"{n:,} {what}" for n, what in counts if n is not None),
        "speed": " · ".join(form.format(value) for value, form in speed if value is not None),
        "likelihood": perplexity or "",
    }


def cost_words(known: Cost) -> str:
    decimals = 2 if known.dollars >= 1 else 4 if known.dollars >= 0.001 else 6
    return f"${known.dollars:.{decimals}f}, by the prices in {known.source}"


def as_curl(request: HttpRequestRecord) -> str:
    """Return a request as a command for a POSIX shell, which reads its secrets from variables."""
    lines = [f"curl --no-buffer {shlex.quote(request.url)}"]
    for header in request.headers:
        if request.basic and header.name == "Authorization":
            lines.append(f"--user {_word('', header)}")
        else:
            lines.append(f"--header {_word(f'{header.name}: ', header)}")
    body = request.body
    with suppress(ValueError, RecursionError):
        body = json.dumps(json.loads(body), indent=2, ensure_ascii=False)
    # Escaped, or the terminal that it is pasted into might obey them.
    body = "".join(c if c == "\n" or c.isprintable() else json.dumps(c)[1:-1] for c in body)
    end = "JSON"
    while end in body.splitlines():
        end += "_"
    # On standard input, since an argument may not be as long as a prompt.
    return " \\\n  ".join([*lines, f"--data-binary @- <<'{end}'\n{body}\n{end}"])


def _word(start: str, header: Header) -> str:
    text = start + header.text
    variable = f'"${header.variable}"' if header.variable.isidentifier() else ""
    return (shlex.quote(text) if text else "") + variable
