"""The names of things in the store. No path is ever made from a client's text but through these."""

import re
import secrets
from pathlib import Path

ID = re.compile(r"[0-9a-f]{32}")
JOBS, UPLOADS = Path("jobs"), Path("uploads")
RESULT, SOLUTION, REPORT, CHECKPOINT = "result.json", "solution.pfem", "report.html", "checkpoint"


def new_id() -> str:
    return secrets.token_hex(16)


def file_name(given: str) -> str:
    """The last part of a client's name for a file, with only harmless characters."""
    return re.sub(r"[^A-Za-z0-9_.-]", "_", re.split(r"[/\\]", given)[-1])[-100:].lstrip(".") or "upload"
