"""What goes wrong around meslab. Each either does no harm, or gets a message with its cause."""

import socket
from contextlib import ExitStack
from pathlib import Path

import pytest

import meslab
from meslab.state.store import Store
from tests.support.cli import meslab_cli, meslab_json
from tests.support.server import serving


@pytest.fixture(params=["embedded", pytest.param("docker", marks=pytest.mark.docker)])
def here(request):
    """The drivers whose nodes listen on this machine."""
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("node", ["master", "agent-1"])
def test_a_port_that_is_taken_between_choice_and_use_is_passed_over(here, name, node, monkeypatch):
    write, taken = Store.write, []

    def write_and_take(store, record):
        if not taken:
            [address] = (each.address for each in record.plan.nodes if each.name == node)
            taken.append(stranger.enter_context(serving(Path(), *address)).url)
        write(store, record)

    monkeypatch.setattr(Store, "write", write_and_take)
    with ExitStack() as stranger:
        cluster = meslab.up(name=name, driver=here, marathon=False, agents=1)
        assert taken[0] not in (cluster.master_url, cluster.agents[0].url)
        assert cluster.run(["true"], gpus=1).exit_code == 0


def test_a_proxy_in_the_environment_is_not_asked_about_the_cluster(here, name):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        url = "http://{}:{}".format(*proxy.getsockname())
        env = {f"{kind}_proxy": url for kind in ("http", "https", "all")} | {"no_proxy": ""}
        env |= {variable.upper(): value for variable, value in env.items()}
        up = "up", "--name", name, "--driver", here, "--no-marathon", "--agents", 1
        assert meslab_json(*up, env=env)["state"] == "running"
        assert meslab_cli("run", "--name", name, "echo", "hi", env=env).stdout == "hi\n"
        assert meslab_json("down", "--name", name, env=env) == {"removed": [name]}
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
