"""No 30 seconds hold more than four of meslab's SSH connections. The clock here is made up."""

import pytest

from meslab.drivers.hosts import pacing


class Clock:
    now = 1000.0

    def time(self):
        return self.now

    monotonic = time

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(pacing, "time", clock := Clock())
    return clock


def test_a_loop_waits_longer_and_starts_afresh_after_a_quiet_time(clock):
    backoff, times = pacing.Backoff(), []
    for pause in [0] * 6 + [100, 0]:
        clock.sleep(backoff.remaining() + pause)
        backoff.note_attempt()
        times.append(clock.now - 1000)
    assert times == [0, 2, 8, 20, 32, 44, 156, 158]


@pytest.mark.parametrize(("is_limited", "last"), [(True, [31] * 4 + [62]), (False, [0] * 5)])
def test_processes_share_the_turns_of_a_host_with_a_limit(clock, is_limited, last):
    name, times = f"limited-{is_limited}", []
    pacing.ConnectionLog(name).note_limit(is_limited)
    for _ in range(9):
        pacing.ConnectionLog(name).take_turn()
        times.append(clock.now - 1000)
    assert times == [0] * 4 + last
