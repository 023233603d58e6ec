"""The errors and warnings that users see."""

from collections.abc import Callable, Iterable

RESTART_HINT = "`meslab up` resumes a stopped cluster, and restarts what died."
RESUME_HINT = "`meslab up` resumes the cluster."


class MeslabError(Exception):
    """A failure, with its cause and what to do about it."""

    exit_code = 1

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix

    def __reduce__(self) -> tuple[object, ...]:
        # Pickling would call __init__, whose arguments differ between subclasses.
        return type(self).__new__, (type(self), *self.args), vars(self)

    def __str__(self) -> str:
        return f"{self.cause}\n{self.fix}" if self.fix else self.cause


class InputError(MeslabError):
    """The user's input is malformed or asks for the impossible. Nothing was started."""

    exit_code = 2


class DeclinedError(MeslabError):
    """An action needed the user's confirmation, and did not get it."""


class DriverDownError(MeslabError):
    """The driver's backend, such as a Docker engine, cannot be used just now."""


class HostsStoppedError(DriverDownError):
    """The cluster's paid hosts have stopped, so waiting for an answer is of no use."""

    def __init__(self, cause: str, fix: str = RESUME_HINT) -> None:
        super().__init__(cause, fix)


class WaitTimeout(MeslabError, AssertionError):
    """A wait timed out. It is an AssertionError, so a test reports it as a failure."""


class MeslabWarning(UserWarning):
    """Mesos will accept the input, but will do something that was probably not meant."""


def check_input(check: Callable[[str], str], text: str, source: str = "") -> str:
    """Returns `check(text)`, and turns its ValueError into an InputError that names `source`."""
    try:
        return check(text)
    except ValueError as error:
        raise InputError(f"{source}: {error}." if source else f"{error}.") from None


def closest_match(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Returns the known word that is most like a mistyped word, or None if none is close."""
    from difflib import get_close_matches

    return next(iter(get_close_matches(word.lower(), list(known), 1, cutoff)), None)
