"""What the user sees of an image's build."""

from types import SimpleNamespace

from meslab.drivers.engine.build import build_image

LONG_STEP = (
    "Step 5/16 : RUN command -v gcc || { apt-get update -qq  && DEBIAN_FRONTEND=none true; }"
)
FAILURE = {"error": "The command '/bin/sh -c sh /src/build' returned a non-zero code: 1"}


def build(*events):
    """Returns the steps that are shown and the result, given the engine's texts and events."""
    events = [{"stream": each} if isinstance(each, str) else each for each in events]
    engine, shown = SimpleNamespace(api=SimpleNamespace(build=lambda **options: events)), []
    return shown, build_image(engine, {"Dockerfile": b""}, shown.append)


def test_progress_counts_the_steps_and_shows_no_dockerfile_text():
    events = "Step 4/16 : USER root", "\n", " ---> 1a2b\n", LONG_STEP, "Step aside, says gcc\n"
    assert build(*events) == (["Step 4 of 16", "Step 5 of 16"], None)


def test_podmans_steps_are_counted_too():
    events = "[1/2] STEP 3/7: USER root\n", "--> 483e615d696f\n", "STEP 1/2: FROM base\n"
    assert build(*events, FAILURE) == (["Step 3 of 7", "Step 1 of 2"], f"  {FAILURE['error']}")


def test_a_failure_shows_the_end_of_the_failed_steps_output():
    lines = [f"\x1b[91mline {number}\n\x1b[0m" for number in range(12)]
    _, failure = build(LONG_STEP, *lines, "Removing intermediate container 1a2b\n", FAILURE)
    assert failure.splitlines() == [f"  line {number}" for number in range(4, 12)]


def test_a_step_that_fails_silently_shows_the_engines_error():
    _, failure = build(LONG_STEP, "earlier\n", "Step 6/16 : RUN sh /src/build", FAILURE)
    assert failure == f"  {FAILURE['error']}"
