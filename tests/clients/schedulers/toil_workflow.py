"""A Toil workflow that adds up squares, each of them from a job of its own."""

import os

from toil.common import Toil
from toil.job import Job


def square(number):
    assert "MESOS_SANDBOX" in os.environ
    return number * number


def add(squares):
    return sum(squares)


def fan_out(job):
    squares = [job.addChildFn(square, number).rv() for number in (3, 4)]
    return job.addFollowOnFn(add, squares).rv()


if __name__ == "__main__":
    with Toil(Job.Runner.getDefaultArgumentParser().parse_args()) as toil:
        print(toil.start(Job.wrapJobFn(fan_out)))
