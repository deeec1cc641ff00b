"""Keeps schemathesis from waiting out long polls."""

from typing import Any

import schemathesis


@schemathesis.hook
def before_call(_context: object, case: "schemathesis.Case[Any]", _options: object) -> None:
    """Shortens a wait that the server would accept."""
    body = case.body
    if isinstance(body, dict):
        wait = body.get("wait_ms")
        if isinstance(wait, int) and 10 < wait <= 300_000:
            case.body = {**body, "wait_ms": 10}
