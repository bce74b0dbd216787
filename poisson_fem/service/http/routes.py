"""The calls on jobs and uploads. The event loop only moves bytes: threads use the store, workers compute."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from poisson_fem.errors import Error, InputError
from poisson_fem.service import shapes
from poisson_fem.service.http import description
from poisson_fem.service.http.bodies import json_body, receive_file
from poisson_fem.service.jobs import planned_chains
from poisson_fem.service.jobs.database import storing
from poisson_fem.service.names import UPLOADS
from poisson_fem.service.service import Service
from poisson_fem.studies.registry import NAMES, all_tasks

router = APIRouter(prefix="/v1", responses=description.REFUSALS)

JSON = "application/json"


async def _service(request: Request) -> Service:
    return request.app.state.service


Served = Annotated[Service, Depends(_service)]


async def _body(request: Request, service: Served) -> bytes:
    return await json_body(request, service.settings.body_bytes)


Body = Annotated[bytes, Depends(_body)]


@router.get("/tasks")
def list_tasks() -> dict[str, Any]:
    """The tasks, each with the JSON schema of its options, and that of a `planned` sample's."""
    return {
        "tasks": [
            {key: getattr(task, key) for key in ("name", "help", "gives_solution")}
            | {"options": description.options_schema(task)}
            for task in all_tasks()
        ],
        "planned": description.options_schema(planned_chains.task),
    }


@router.post("/validate", openapi_extra=description.SUBMISSION)
async def validate(service: Served, body: Body) -> dict[str, Any]:
    """Check a job without submitting it. With no task, check only the problem."""
    return (await service.check("check", body, UPLOADS))[2]


@router.post("/jobs", status_code=202, response_model=shapes.Job, openapi_extra=description.SUBMISSION)
async def submit_job(service: Served, body: Body, response: Response) -> dict[str, Any]:
    """Check a job and queue it. It is on the disk before the answer is sent."""
    return await _submitted(service, body, response)


async def _submitted(
    service: Service, body: bytes, response: Response, lead: str | None = None
) -> dict[str, Any]:
    service.jobs.require_room()
    task, uploads, _ = await service.check("check", body, UPLOADS)
    if task is None:
        raise InputError(f"The task is missing. Choose from {', '.join(NAMES)}.", "task")
    job = await run_in_threadpool(service.jobs.submit, task, body, uploads, lead)
    # Relative to /jobs, or to /jobs/ID/group, for a proxy that adds a path.
    response.headers["location"] = f"../{job.id}" if lead else f"jobs/{job.id}"
    return {**job.model_dump(), "result": None}


@router.post(
    "/jobs/{id}/group",
    status_code=202,
    response_model=shapes.Job,
    openapi_extra=description.taking(shapes.Companion.model_json_schema()),
)
async def submit_companion(service: Served, id: str, body: Body, response: Response) -> dict[str, Any]:
    """Queue another task on this job's problem, as a companion of the first job of its group."""
    lead = await run_in_threadpool(service.store.lead, id)
    whole = await service.check("companion", await run_in_threadpool(service.store.request, lead), body)
    return await _submitted(service, whole, response, lead)


@router.get("/jobs/{id}/group")
def list_group(service: Served, id: str) -> shapes.JobList:
    """The jobs that belong with this one, itself included, the oldest first."""
    return shapes.JobList(jobs=service.jobs.group(id))


@router.get("/jobs")
def list_jobs(
    service: Served,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
    before: str | None = None,
    search: Annotated[str, Query(max_length=200, description="Words of a model, table, task or id.")] = "",
) -> shapes.JobList:
    """The newest first. For the next page, give the last id as `before`."""
    return shapes.JobList(jobs=service.jobs.listed(limit, before, search))


def _with_result(service: Service, job: shapes.JobSummary) -> Response:
    result = service.store.result(job.id) if job.status == "done" else b"null"
    return Response(b'%s,"result":%s}' % (job.model_dump_json().encode()[:-1], result), media_type=JSON)


@router.get("/jobs/{id}", response_model=shapes.Job)
async def get_job(service: Served, id: str, wait: Annotated[float, Query(ge=0, le=60)] = 0) -> Response:
    """With `wait`, answer when the job ends or after that many seconds."""
    with service.ending(id) as ended:
        if wait and (await run_in_threadpool(service.jobs.summary, id)).finished is None:
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), wait)
    return await run_in_threadpool(lambda: _with_result(service, service.jobs.summary(id)))


@router.post("/jobs/{id}/cancel", response_model=shapes.Job)
def cancel_job(service: Served, id: str) -> Response:
    """Stop a job that is queued or running. One that has ended stays as it is."""
    service.jobs.cancel(id)
    return _with_result(service, service.jobs.summary(id))


@router.delete("/jobs/{id}", status_code=204)
def delete_job(service: Served, id: str) -> None:
    """Stop a job, and remove it with its files and its companions."""
    service.jobs.delete(id)


@router.get("/jobs/{id}/request")
def get_request(service: Served, id: str) -> Response:
    """The body that was submitted."""
    return Response(service.store.request(id), media_type=JSON)


@router.post("/uploads", status_code=201, openapi_extra=description.FILE)
async def upload(service: Served, request: Request, name: str | None = None) -> shapes.NewUpload:
    """Keep a table, mesh, baseline or set of draws, for jobs to give as {"upload": id}."""
    store, settings = service.store, service.settings
    with storing(), store.draft() as draft:
        own_name = await receive_file(request, settings.upload_bytes, draft)
        if not draft.tell():
            raise InputError("The file is empty. Send its content as the body.", "file")
        kept = await run_in_threadpool(
            store.add_upload, draft, name or own_name or "", settings.all_upload_bytes
        )
    columns = None
    with suppress(Error):  # the file is kept, so the client must learn its id
        columns = await service.check("columns", UPLOADS / kept["id"] / kept["name"])
    return shapes.NewUpload(**kept, columns=columns)


@router.get("/uploads")
def list_uploads(service: Served) -> shapes.UploadList:
    return shapes.UploadList(uploads=[shapes.Upload(**each) for each in service.store.uploads()])


@router.get("/uploads/{id}")
def get_upload(service: Served, id: str) -> shapes.Upload:
    return shapes.Upload(**service.store.upload(id))


@router.delete("/uploads/{id}", status_code=204)
def delete_upload(service: Served, id: str) -> None:
    """Remove an upload that no job uses."""
    service.store.delete_upload(id)
