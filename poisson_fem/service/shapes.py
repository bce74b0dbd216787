"""The bodies of requests and answers."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from poisson_fem.options import OBSERVE, ORDER, Option
from poisson_fem.service.schemas import Shape, model_of
from poisson_fem.service.settings import POINTS


class Submission(Shape):
    task: str | None = None
    problem: dict[str, Any]
    options: dict[str, Any] | None = None
    planned: bool = False


class Companion(Shape):
    """A job on the problem of another."""

    task: str
    options: dict[str, Any] | None = None
    planned: Annotated[bool, Field(description="For a sample: choose its step and length, if not given.")] = (
        False
    )


class Uploaded(Shape):
    """A file that was sent to /v1/uploads."""

    upload: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]


class Inline(Shape):
    """A text file, given whole."""

    content: str
    name: str = "inline"


class _QueryOptions:
    eta = Option(float, "The step at which to give π^N and moments.")
    order = replace(ORDER, help="Take fewer terms than the solution has.", default=None)
    observe = replace(OBSERVE, help="Formulas to average. By default, the job's.")
    intervals = Option(bool, "Add 95% intervals, which can take seconds.", False)


class Query(model_of(_QueryOptions)):  # type: ignore[misc]
    points: Annotated[
        Annotated[list[Any], Field(max_length=POINTS)] | None,
        Field(description="Each is a list of coordinates; in 1-D it may be a number."),
    ] = None


class Remedy(BaseModel):
    """Options to set, another task to run, or with neither, advice on the problem itself."""

    text: str
    options: Annotated[
        dict[str, Any], Field(description='For each option or problem key: a value, "larger" or "smaller".')
    ]
    task: str | None


class Refusal(BaseModel):
    error: Annotated[str, Field(description="The cause and the remedies, as one text.")]
    field: str | None
    kind: str
    cause: Annotated[str, Field(description="`error` without `remedies`.")]
    remedies: Annotated[
        list[Remedy], Field(description="Any one may do. If there are none, `cause` says what to do.")
    ]


class Progress(BaseModel):
    stage: str
    fraction: float | None
    seconds_left: Annotated[float | None, Field(description="In this stage, at its pace so far.")] = None


class JobSummary(BaseModel):
    """Times are in seconds since 1970. `ahead` counts the jobs before this one in the queue."""

    id: str
    task: str
    lead: Annotated[str | None, Field(description="The job of which it is a companion.")]
    model: Annotated[str | None, Field(description="The start of its regression, likelihood or loss.")]
    data: Annotated[str | None, Field(description="The name of its table's file.")]
    status: Literal["queued", "running", "done", "failed", "cancelled"]
    created: float
    started: float | None
    finished: float | None
    progress: Progress | None = None
    ahead: int | None = None
    error: str | None
    field: str | None
    kind: str | None
    cause: str | None
    remedies: list[Remedy] | None
    downloads: list[str] = []


class Job(JobSummary):
    result: Annotated[
        dict[str, Any] | None,
        Field(
            description="The command line's JSON document. `quoted`, if there, has the refusals in its notes."
        ),
    ]


class JobList(BaseModel):
    jobs: list[JobSummary]


class Upload(BaseModel):
    id: str
    name: str
    bytes: int


class NewUpload(Upload):
    columns: Annotated[list[str] | None, Field(description="If the file is a table.")]


class UploadList(BaseModel):
    uploads: list[Upload]
