"""The command `serve`."""

import math
import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

from poisson_fem.errors import InputError

_TOKEN = "POISSON_FEM_TOKEN"


def serve(
    port: Annotated[int, Option(min=0, max=65535, help="The port. With 0, any free one.")] = 8000,
    host: Annotated[str, Option(help="The address. Any but loopback needs a token.")] = "127.0.0.1",
    store: Annotated[
        Path | None, Option(metavar="DIR", help="Where jobs are kept. By default, in your data folder.")
    ] = None,
    token: Annotated[str | None, Option(help=f"What clients must send. Safer as {_TOKEN}.")] = None,
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A name, or NAME:PORT, under which a proxy offers this server."),
    ] = None,
    workers: Annotated[
        int | None,
        Option(min=1, max=1024, help="Jobs at once. By default the cores, up to 4; on a cluster, 32."),
    ] = None,
    queue: Annotated[int, Option(min=0, help="Jobs that may wait.")] = 256,
    time_limit: Annotated[float, Option(help="For each job, in seconds.")] = 3600.0,
    memory_limit: Annotated[float, Option(help="For each job, in GB.")] = 6.0,
    body_limit: Annotated[float, Option(help="For a JSON body, in MB.")] = 16.0,
    upload_limit: Annotated[float, Option(help="For an upload, in MB.")] = 256.0,
    all_uploads_limit: Annotated[float, Option(help="For all uploads together, in MB.")] = 4096.0,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the jobs on the Dask cluster at this address.")
    ] = None,
) -> None:
    """Offer every task over HTTP, with a web page."""
    sizes = {"body-limit": body_limit, "upload-limit": upload_limit, "all-uploads-limit": all_uploads_limit}
    for name, value in (sizes | {"time-limit": time_limit, "memory-limit": memory_limit}).items():
        if not 0 < value < math.inf:
            raise InputError(f"--{name} is {value:g}. Give a positive, finite number.", name)
    if not all(map(find_spec, ("fastapi", "uvicorn", "python_multipart"))):
        raise InputError("The service needs more packages. Run: pip install fastapi python-multipart uvicorn")
    import platformdirs

    from poisson_fem.service.http import server
    from poisson_fem.service.settings import Limits, Settings

    settings = Settings(
        store=store or platformdirs.user_data_path("poisson-fem") / "store",
        workers=workers or (32 if scheduler else min(os.cpu_count() or 1, 4)),
        queue=queue,
        limits=Limits(time_limit, memory_limit),
        body_bytes=int(1e6 * body_limit),
        upload_bytes=int(1e6 * upload_limit),
        all_upload_bytes=int(1e6 * all_uploads_limit),
        scheduler=scheduler,
    )
    # Taken out of the environment, so that no worker has it.
    inherited = os.environ.pop(_TOKEN, None) or None
    server.serve(settings, host, port, inherited if token is None else token, allow_host or [])
