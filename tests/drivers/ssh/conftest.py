import pytest


@pytest.fixture(scope="module")
def no_earlier_queues(hosts):
    """Makes a module's checks for traces independent of the modules that ran before it."""
    hosts["one"].sh("rm -rf ~ada/.local/state/meslab")
