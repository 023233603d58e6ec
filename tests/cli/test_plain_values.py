"""A command gets the same values, and the same errors, as typer alone would give it."""

from pathlib import Path
from typing import Annotated

import pytest
import typer

from meslab.cli.options import gpus_option
from meslab.cli.plain_values import skip_needless_validation


def example(
    words: list[str],
    text: str | None = None,
    texts: list[str] | None = None,
    count: int = 1,
    gpus: Annotated[int | None, gpus_option("GPUs.")] = None,
    cpus: float | None = None,
    folder: Path | None = None,
):
    return locals()


def outcome(words, skips):
    app = typer.Typer(add_completion=False)
    app.command()(example)
    command = typer.main.get_command(app)
    if skips:
        skip_needless_validation(command, typer.Context(command))
    try:
        return repr(command.main(words, standalone_mode=False))
    except Exception as error:
        return repr(error)


@pytest.mark.parametrize("option", ["--text", "--texts", "--count", "--gpus", "--cpus", "--folder"])
def test_each_kind_of_value(option):
    for value in "", "2", "007", "-1", "2.0", "0.5", " 2", "2\n", "٣", "9" * 5000, "é", "\udcff":
        for words in [option, value, "a"], [option, value, option, "1", "--", value, "b"]:
            assert outcome(words, skips=True) == outcome(words, skips=False)


def test_options_that_are_not_given():
    assert "'count': 1" in outcome(["a"], skips=True)
    for words in [], ["a"]:
        assert outcome(words, skips=True) == outcome(words, skips=False)
