import socket

import pytest

from meslab.plan.model import Plan, PlannedNode
from meslab.state.hostnames import hostname_problem


@pytest.mark.parametrize(
    ("flags", "is_problem"),
    [
        ({"hostname": "unknown-1.localhost"}, True),
        ({"hostname": "known-1.localhost"}, False),
        ({"hostname": "127.1.0.1"}, False),
        ({"hostname_lookup": "false"}, False),
    ],
)
def test_only_a_name_that_does_not_resolve_is_a_problem(flags, is_problem, monkeypatch):
    def look_up(name):
        if name != "known-1.localhost":
            raise socket.gaierror(name)
        return "127.0.0.1"

    monkeypatch.setattr(socket, "gethostbyname", look_up)
    problem = hostname_problem(Plan((PlannedNode("agent-1", "agent", flags),)))
    assert "unknown-1.localhost" in problem if is_problem else problem is None
