"""Keeps schemathesis from waiting out long polls."""

import schemathesis


@schemathesis.hook
def before_call(_context: object, case: schemathesis.Case, _options: object) -> None:
    """Shortens a wait that the server would accept."""
    wait = case.body.get("wait_ms") if isinstance(case.body, dict) else None
    if isinstance(wait, int) and 10 < wait <= 300_000:
        case.body = {**case.body, "wait_ms": 10}
