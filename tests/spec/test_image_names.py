"""The names under which a task may ask for an image."""

import pytest

from meslab.spec.names import image_spellings

DIGEST = "@sha256:" + "0" * 64


@pytest.mark.parametrize("repository", ["python", "org/app", "localhost:5000/app", "latest"])
def test_only_the_tag_latest_may_be_left_out(repository):
    both = [f"{repository}:latest", repository]
    assert image_spellings(repository) == image_spellings(f"{repository}:latest") == both
    for suffix in ":3.12", ":not-latest", DIGEST, f":latest{DIGEST}":
        assert image_spellings(repository + suffix) == [repository + suffix]
