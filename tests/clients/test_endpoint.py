"""meslab's own HTTP client, against a real master."""

import pytest

from meslab.clients.endpoint import Endpoint, RefusedError, UnreachableError


def test_a_missing_route_means_that_a_daemon_is_not_ready_and_other_404s_are_refusals(start):
    cluster = start(agents=1)
    starting = Endpoint("master", f"{cluster.master_url}/no-such-actor")
    with pytest.raises(UnreachableError, match=r"master is not ready: 404 Not Found\.\n"):
        starting.operator("GET_MASTER")
    agent = Endpoint("agent-1", cluster.agents[0].url)
    with pytest.raises(RefusedError, match="cannot be found"):
        agent.operator("WAIT_CONTAINER", {"container_id": {"value": "none"}})
    with pytest.raises(RefusedError):
        agent.get("/files/read", path="/none", offset="0")
