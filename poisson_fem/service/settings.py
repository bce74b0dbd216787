"""What the operator chooses, and the limits that are fixed."""

from dataclasses import dataclass
from pathlib import Path

NESTING = 16  # arrays and objects inside one another
POINTS = 250_000  # in one evaluation
ATTEMPTS = 3  # of work whose worker dies
WAITING_CALLS = 128  # checks, evaluations or downloads, of each kind
LANE_SECONDS = 60.0  # the least time limit of each
FILE_SECONDS = 60.0  # for which a download waits for its file
UPLOAD_SECONDS = 86400.0  # for which an upload that no job uses is kept


@dataclass(frozen=True)
class Limits:
    """For one call in a worker."""

    seconds: float
    gigabytes: float


@dataclass(frozen=True)
class Settings:
    store: Path
    workers: int
    queue: int
    limits: Limits
    body_bytes: int
    upload_bytes: int
    all_upload_bytes: int
    scheduler: str | None
