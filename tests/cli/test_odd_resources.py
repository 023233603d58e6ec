"""GPUs given as something other than a whole number: a set, a range or a fraction."""

import pytest

from tests.support.cli import meslab_cli


@pytest.mark.parametrize(("given", "shown"), [("{a,b}", "0/{a, b}"), ("[1-2]", "0/[1-2]")])
def test_up_and_status_show_gpus_that_are_no_number(embedded, name, given, shown):
    options = "--name", name, "--driver", embedded, "--agents", 1, "--resources", f"gpus:{given}"
    assert shown in meslab_cli("up", *options).stdout
    assert shown in meslab_cli("status", "--name", name).stdout


@pytest.mark.parametrize(
    "command",
    ["up", "with true", "render spec", "run true", "retry job-1", "node add", "spark-submit a.py"],
)
def test_a_fraction_of_a_gpu_points_to_sharing(command):
    words = command.split()
    position = 2 if words[0] in ("render", "node") else 1
    said = meslab_cli(*words[:position], "--gpus", "0.25", *words[position:], expect=2).stderr
    assert ("`share: 4`" in said, "share_limits" in said) == (True, True)


@pytest.mark.parametrize("given", ["many", "1.5", "-1", "nan", "inf", ""])
def test_gpus_must_be_a_whole_number(given):
    said = meslab_cli("run", "--gpus", given, "true", expect=2).stderr
    assert said == f"Error: --gpus cannot be {given!r}.\nGive a whole number, 0 or more.\n"
