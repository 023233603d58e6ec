"""Ctrl-C ends a command, wherever Python happens to be."""

import subprocess
import sys

PROGRAM = """
import signal, time
from meslab.cli import main

class Finalizer:
    def __del__(self):  # Python drops what a finalizer raises
        signal.raise_signal(signal.SIGINT)

@main.app.command()
def work():
    Finalizer()
    time.sleep(60)

main.main()
"""


def test_a_signal_that_arrives_in_a_finalizer_is_not_lost():
    done = subprocess.run([sys.executable, "-c", PROGRAM, "work"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "Interrupted.\n")
