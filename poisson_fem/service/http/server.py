"""Listening on an address, until a signal says to stop."""

import re
import signal
import socket
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace

import uvicorn

from poisson_fem.errors import InputError
from poisson_fem.service.http.app import application
from poisson_fem.service.http.guards import Access, is_loopback
from poisson_fem.service.jobs.workers import SCRATCH
from poisson_fem.service.service import Service
from poisson_fem.service.settings import Settings


def _listener(host: str, port: int, token: str | None) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        if token is None and not is_loopback(str(address[0])):
            raise InputError(
                f"Other machines could reach {host}, so it needs a token. Set POISSON_FEM_TOKEN or give "
                "--token, or leave out --host.",
                "token",
            )
        listener = socket.create_server(address[:2], family=family, backlog=1024)
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error}. Give another --host or --port.", "port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(settings: Settings, host: str, port: int, token: str | None, hosts: Sequence[str]) -> None:
    if token is not None and not re.fullmatch("[!-~]+", token):
        raise InputError("The token must be printable ASCII with no spaces. Choose another.", "token")
    access = Access.of(token, host, hosts)
    # uvicorn raises the signal again once it has stopped, and the service must then be closed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        _listener(host, port, token) as listener,
        closing(Service(settings)) as service,
    ):
        tempfile.tempdir = str(service.store.folder / SCRATCH)  # where forms spool their files
        address, port = listener.getsockname()[:2]
        config = uvicorn.Config(
            application(service, replace(access, on_loopback=is_loopback(address))),
            lifespan="off",
            ws="none",
            log_level="warning",
            server_header=False,
            proxy_headers=False,
            timeout_graceful_shutdown=2,
        )
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
        print(f"Serving on {url} with the store {service.store.folder}", file=sys.stderr, flush=True)
        uvicorn.Server(config).run([listener])
