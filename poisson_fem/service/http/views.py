"""The calls that give what the web page shows of a job."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from starlette.concurrency import run_in_threadpool

from poisson_fem.errors import InputError
from poisson_fem.service.http import description
from poisson_fem.service.http.routes import JSON, Served, Solved, shown
from poisson_fem.service.names import PICTURES, VIEW

router = APIRouter(prefix="/v1", responses=description.REFUSALS)


@router.get("/jobs/{id}/view")
async def get_view(service: Served, id: str) -> Response:
    """The report's facts, tables, notes and code, as plain text."""
    return await shown(service, id, VIEW, JSON)


@router.get("/jobs/{id}/pictures")
async def get_pictures(service: Served, id: str) -> Response:
    """The report's plots as SVG, each laid out for a wide screen and a narrow one."""
    return await shown(service, id, PICTURES, JSON)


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
        solve, sample = [await run_in_threadpool(service.store.job, each) for each in (id, chains)]
        if sample["task"] != "sample" or (sample["lead"] or chains) != (solve["lead"] or id):
            raise InputError("chains must name a sample of this job's group. Start one there.", "chains")
        run = await run_in_threadpool(service.store.result, chains)
    lane = service.render if picture else service.evaluate
    return Response(await lane("step", *solved, eta, order, run, picture), media_type=JSON)
