"""The command `serve`."""

import math
import os
from importlib.util import find_spec
from pathlib import Path

from click import IntRange, command, option

from poisson_fem.cli.flags import PATH
from poisson_fem.errors import InputError

_TOKEN = "POISSON_FEM_TOKEN"


@command(context_settings={"show_default": True})
@option("--port", default=8000, type=IntRange(0, 65535), help="The port. With 0, any free one.")
@option("--host", default="127.0.0.1", help="The address. Any but loopback needs a token.")
@option("--store", type=PATH, metavar="DIR", help="Where jobs are kept. By default, in your data folder.")
@option("--token", help=f"What clients must send. Safer as {_TOKEN}.")
@option(
    "--allow-host",
    multiple=True,
    metavar="NAME",
    help="A name, or NAME:PORT, under which a proxy offers this server.",
)
@option(
    "--workers", type=IntRange(1, 1024), help="Jobs at once. By default the cores, up to 4; on a cluster, 32."
)
@option("--queue", default=256, type=IntRange(0), help="Jobs that may wait.")
@option("--time-limit", default=3600.0, help="For each job, in seconds.")
@option("--memory-limit", default=6.0, help="For each job, in GB.")
@option("--body-limit", default=16.0, help="For a JSON body, in MB.")
@option("--upload-limit", default=256.0, help="For an upload, in MB.")
@option("--all-uploads-limit", default=4096.0, help="For all uploads together, in MB.")
@option("--scheduler", metavar="ADDRESS", help="Run the jobs on the Dask cluster at this address.")
def serve(
    port: int,
    host: str,
    store: Path | None,
    token: str | None,
    allow_host: tuple[str, ...],
    workers: int | None,
    queue: int,
    time_limit: float,
    memory_limit: float,
    body_limit: float,
    upload_limit: float,
    all_uploads_limit: float,
    scheduler: str | None,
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
    server.serve(settings, host, port, inherited if token is None else token, list(allow_host))
