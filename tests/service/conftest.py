import pytest

from tests.service.live import serving


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server for every test that leaves it as it was."""
    limits = "--body-limit", 2, "--upload-limit", 3, "--all-uploads-limit", 5
    with serving(tmp_path_factory.mktemp("service") / "store", "--workers", 2, *limits) as server:
        yield server
