"""The bar that shows a transfer."""

import pytest

from meslab.cli.console import TerminalReporter


@pytest.mark.parametrize(("total", "shown"), [(3_000_000, "3.0/3.0 MB"), (0, "4.0/? MB")])
def test_it_counts_up_to_the_total_if_there_is_one(capsys, total, shown):
    with TerminalReporter().transfer("Loading", total) as advance:
        advance(2_000_000)
        advance(2_000_000)
    assert shown in capsys.readouterr().err
