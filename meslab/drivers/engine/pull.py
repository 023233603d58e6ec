"""Finds an image on the engine, or pulls it."""

import warnings

from docker import auth
from docker.errors import APIError, DockerException, NotFound

from meslab.base.errors import MeslabError
from meslab.base.recordio import Json
from meslab.base.reporter import Reporter
from meslab.drivers.engine.connection import Engine

_EMULATED_PLATFORM = "linux/amd64"
# How Docker and Podman say that an image exists, but not for their processor.
_OTHER_PLATFORMS_ONLY = ("no matching manifest for", "no image found in")


class PullError(MeslabError):
    pass


def find_image(engine: Engine, name: str) -> Json | None:
    try:
        image: Json = engine.api.inspect_image(name)
    except NotFound:
        return None
    return image


def foreign_platform(engine: Engine, image: Json) -> str | None:
    """Returns an image's platform, such as linux/amd64, if it is not for the engine's processor."""
    # Before Docker 28.1, the containerd store describes no image but for its own processor.
    architecture = image.get("Architecture") or _EMULATED_PLATFORM.partition("/")[2]
    if architecture == engine.architecture:
        return None
    return "/".join(filter(None, ["linux", architecture, image.get("Variant")]))


def find_or_pull(
    engine: Engine, name: str, reporter: Reporter, fix: str, platform: str | None = None
) -> Json:
    """Returns an image. One that does not exist for the engine's processor is pulled for amd64."""
    if image := find_image(engine, name):
        return image
    login, why_no_login = _login_for(name)
    problem = _pull(engine, name, platform, login, reporter)
    is_foreign = problem and any(sign in problem for sign in _OTHER_PLATFORMS_ONLY)
    if is_foreign and not platform and not _pull(engine, name, _EMULATED_PLATFORM, login, reporter):
        reporter.note(f"{name} does not exist for {engine.architecture}, so it will be emulated.")
        problem = None
    if problem or not (image := find_image(engine, name)):
        raise PullError(f"Cannot pull the image {name}: {problem}", f"{why_no_login}{fix}")
    return image


def _login_for(name: str) -> tuple[Json, str]:
    """Returns the login for an image's registry, or none and what its credential helper lacks.

    A public image needs no login, so a broken helper is no error yet.
    """
    registry, _ = auth.resolve_repository_name(name)
    settings = auth.load_config()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "docker-credential")
            return settings.resolve_authconfig(registry) or {}, ""
    except (DockerException, ValueError, LookupError, TypeError) as error:  # or it printed nonsense
        helper = f"docker-credential-{settings.get_credential_store(registry)}"
        why = " ".join(str(error.__cause__ or error).split()).rstrip(".")
        return {}, (
            f"The pull had no login, since {helper} failed: {why}. Repair it, "
            "or take it out of 'credsStore' or 'credHelpers' in ~/.docker/config.json. "
        )


def _pull(
    engine: Engine, name: str, platform: str | None, login: Json, reporter: Reporter
) -> str | None:
    """Pulls an image. Returns the engine's error, if any."""
    try:
        events = engine.api.pull(
            name, platform=platform, auth_config=login, stream=True, decode=True
        )
    except APIError as error:
        return str(error.explanation)
    received: dict[str, int] = {}
    with reporter.transfer(f"Pulling {name}", 0) as advance:
        for event in events:
            if "error" in event or "errorDetail" in event:
                return str(event.get("error") or event["errorDetail"].get("message"))
            if event.get("status") == "Downloading":
                so_far = event["progressDetail"].get("current", 0)
                advance(so_far - received.get(event["id"], 0))
                received[event["id"]] = so_far
    return None
