import os
from pathlib import Path

import pytest

from tests.support.engine import unavailable


@pytest.fixture(
    scope="module", params=["embedded", pytest.param("docker", marks=pytest.mark.docker)]
)
def driver(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def clients():
    """The folder that tests/clients/install has filled."""
    if not (folder := os.environ.get("MESLAB_TEST_CLIENTS")):
        unavailable("MESLAB_TEST_CLIENTS names no folder made by tests/clients/install")
    return Path(folder)
