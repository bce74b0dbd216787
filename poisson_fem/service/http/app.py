"""The web application: the routes behind their guard, and one shape for every refusal."""

from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from poisson_fem.errors import Error, InputError
from poisson_fem.service import page
from poisson_fem.service.http import results, routes
from poisson_fem.service.http.guards import Access, Guard, refused
from poisson_fem.service.http.refusals import MalformedError, refusal_document
from poisson_fem.service.service import Service


async def _refusal(_: Request, error: Exception) -> Response:
    match error:
        case Error():
            return refused(error)
        case RequestValidationError():
            fault = error.errors()[0]
            field = str(fault["loc"][-1])
            return refused(InputError(f"{field} is not valid. {fault['msg']}.", field))
        case HTTPException():
            unknown = Error(f"{error.detail.rstrip('.')}. See /openapi.json for the calls.")
            return JSONResponse(refusal_document(unknown), error.status_code, error.headers)
    return refused(MalformedError("The body was cut short. Send it again.", "body"))


def application(service: Service, access: Access) -> ASGIApp:
    app = FastAPI(
        title="poisson-fem",
        version=version("poisson-fem"),
        summary="The step-size bias of stochastic-gradient Langevin dynamics, by finite elements.",
        servers=[{"url": "."}],  # wherever a proxy has put the description
        # These pages load their scripts from other sites.
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys(
            (Error, RequestValidationError, HTTPException, ClientDisconnect), _refusal
        ),
    )
    app.state.service = service

    @app.get("/healthz")
    async def health() -> dict[str, Any]:
        """Jobs are accepted from the start, and run once the workers are `warm`."""
        return {"status": "ok", "warm": service.fork_server.is_warm, "token_required": bool(access.token)}

    # The guard checks the token. This only tells readers of the description about it.
    for router in routes.router, results.router:
        app.include_router(router, dependencies=[Depends(HTTPBearer(auto_error=False))] * bool(access.token))
    app.include_router(page.router, include_in_schema=False)
    return Guard(app, access)
