"""The calls on a job that is done: its downloads, and what the web page shows of it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from poisson_fem.errors import Error, InputError
from poisson_fem.service import shapes
from poisson_fem.service.http import description
from poisson_fem.service.http.refusals import StateError
from poisson_fem.service.http.routes import JSON, Body, Served
from poisson_fem.service.names import JOBS, PICTURES, REPORT, RESULT, SOLUTION, VIEW
from poisson_fem.service.service import Service
from poisson_fem.studies.registry import task_named

router = APIRouter(prefix="/v1", responses=description.REFUSALS)

_BINARY = "application/octet-stream"
_REPORT_POLICY = (
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'self'; sandbox"
)


def _attachment(name: str) -> dict[str, str]:
    return {"content-disposition": f'attachment; filename="{name}"'}


@router.get("/jobs/{id}/result")
def get_result(service: Served, id: str) -> Response:
    """The command line's JSON document."""
    return Response(service.store.result(id), media_type=JSON, headers=_attachment(RESULT))


def _has_solution(service: Service, job: str) -> bool:
    return task_named(service.store.job(job)["task"]).gives_solution


async def _solved(service: Served, id: str) -> tuple[Path, bytes]:
    """The saved solution's place in the store, and the job's result."""
    result = await run_in_threadpool(service.store.result, id)
    if not await run_in_threadpool(_has_solution, service, id):
        raise StateError("This job has no solution. Submit the task solve.", "id")
    return await service.file(id, SOLUTION), result


Solved = Annotated[tuple[Path, bytes], Depends(_solved)]


def _stored(service: Service, job: str, name: str, media_type: str, headers: dict[str, str]) -> Response:
    """The file is opened at once, so that deleting the job cannot cut the download short."""
    try:
        file = open(service.store.folder / JOBS / job / name, "rb")  # noqa: SIM115
    except FileNotFoundError:
        raise StateError("The job has just been deleted. Submit it again.", "id") from None

    def pieces() -> Iterator[bytes]:
        with file:
            yield from iter(lambda: file.read(2**20), b"")

    size = {"content-length": str(os.fstat(file.fileno()).st_size)}
    return StreamingResponse(pieces(), media_type=media_type, headers=headers | size)


async def _shown(service: Service, job: str, name: str, media_type: str) -> Response:
    """A form of the job's report. A job that has a solution makes it from that, when it is first wanted."""
    store, headers = service.store, {"content-security-policy": _REPORT_POLICY}
    await run_in_threadpool(store.result, job)
    if (store.folder / JOBS / job / name).exists() or not await run_in_threadpool(
        _has_solution, service, job
    ):
        await service.file(job, name)
        return _stored(service, job, name, media_type, headers)
    solved = await _solved(service, job)
    content = await service.render("shown", *solved, await run_in_threadpool(store.request, job), name)
    with suppress(Error):  # on a full disk it is made again next time
        await run_in_threadpool(store.keep, job, name, content)
    await run_in_threadpool(store.tidy, job)
    return Response(content, media_type=media_type, headers=headers)


@router.get("/jobs/{id}/report", response_class=Response, responses=description.giving("text/html"))
async def get_report(service: Served, id: str) -> Response:
    """A page with the tables and plots, which needs no other file."""
    return await _shown(service, id, REPORT, "text/html")


@router.get("/jobs/{id}/vtu", response_class=Response, responses=description.giving(_BINARY))
async def get_vtu(
    service: Served,
    solved: Solved,
    eta: Annotated[float | None, Query(gt=0, allow_inf_nan=False)] = None,
    order: Annotated[int | None, Query(ge=0)] = None,
) -> Response:
    """ρ and each μ_k for ParaView, and π^N at `eta`, which is the job's by default. N is `order`."""
    content = await service.render("vtu", *solved, eta, order)
    return Response(content, media_type=_BINARY, headers=_attachment("fields.vtu"))


@router.get(
    "/jobs/{id}/solution",
    response_class=Response,
    responses=description.giving(_BINARY),
    dependencies=[Depends(_solved)],
)
def get_solution(service: Served, id: str) -> Response:
    """The whole solution, for `poisson_fem.load`."""
    return _stored(service, id, SOLUTION, _BINARY, _attachment(SOLUTION))


@router.post("/jobs/{id}/evaluate", openapi_extra=description.taking(shapes.Query.model_json_schema()))
async def evaluate(service: Served, solved: Solved, body: Body) -> Response:
    """ρ, each μ_k and π^N at points, and moments with their errors at a step, without solving again."""
    return Response(await service.evaluate("evaluate", *solved, body), media_type=JSON)


@router.get("/jobs/{id}/view")
async def get_view(service: Served, id: str) -> Response:
    """The report's facts, tables, notes and code, as plain text."""
    return await _shown(service, id, VIEW, JSON)


@router.get("/jobs/{id}/pictures")
async def get_pictures(service: Served, id: str) -> Response:
    """The report's plots as SVG, each laid out for a wide screen and a narrow one."""
    return await _shown(service, id, PICTURES, JSON)


@router.get("/jobs/{id}/step")
async def get_step(
    service: Served,
    id: str,
    solved: Solved,
    eta: Annotated[float, Query(gt=0, allow_inf_nan=False)],
    order: Annotated[int | None, Query(ge=0)] = None,
    chains: str | None = None,
    picture: Literal["wide", "narrow"] | None = None,
) -> Response:
    """A solve on a mesh at one step, beside the `chains` of its group. Either its numbers, or a `picture`."""
    run = None
    if chains is not None:
        leads = {await run_in_threadpool(service.store.lead, each) for each in (id, chains)}
        if len(leads) > 1 or (await run_in_threadpool(service.store.job, chains))["task"] != "sample":
            raise InputError("chains must name a sample of this job's group. Start one there.", "chains")
        run = await run_in_threadpool(service.store.result, chains)
    lane = service.render if picture else service.evaluate
    return Response(await lane("step", *solved, eta, order, run, picture), media_type=JSON)
