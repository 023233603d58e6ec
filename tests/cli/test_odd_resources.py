"""Standard resources of another type than a number, which Mesos takes."""

import pytest

from tests.support.cli import meslab_cli


@pytest.mark.parametrize(("given", "shown"), [("{a,b}", "0/{a, b}"), ("[1-2]", "0/[1-2]")])
def test_up_and_status_show_gpus_that_are_no_number(embedded, name, given, shown):
    options = "--name", name, "--driver", embedded, "--agents", 1, "--resources", f"gpus:{given}"
    assert shown in meslab_cli("up", *options).stdout
    assert shown in meslab_cli("status", "--name", name).stdout
