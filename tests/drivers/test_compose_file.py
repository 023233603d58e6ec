from pathlib import Path

import pytest
import yaml

from meslab.drivers.engine.node_image import compose_folder
from meslab.plan.services import PUBLISHED_BASE
from tests.support.cli import meslab_cli

DEFAULT_BASE = {"MESLAB_BASE_IMAGE": "", "MESLAB_MARATHON_IMAGE": ""}


def test_the_checked_in_file_is_the_default_for_any_host():
    meslab_cli("render", "compose", "--output", "out", env=DEFAULT_BASE)
    written = sorted(path.relative_to("out") for path in Path("out").rglob("*") if path.is_file())
    assert Path("compose.yaml") in written
    for path in written:
        assert (compose_folder() / path).read_text() == Path("out", path).read_text(), (
            "docs/architecture.md says how to write compose/compose.yaml anew"
        )
    assert f"ARG BASE={PUBLISHED_BASE}\n" in Path("out/Dockerfile").read_text()


def test_a_file_of_the_users_is_not_replaced():
    Path("Dockerfile").write_text("mine")
    assert "Dockerfile exists" in meslab_cli("render", "compose", "--output", ".", expect=2).stderr
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("Dockerfile", "mine")]


@pytest.mark.parametrize("text", ["$HOME", "a: b #c", "\x1b[2J", "é'\""])
def test_users_text_stays_text(text):
    Path("meslab.yaml").write_text(yaml.safe_dump({"master_flags": {"cluster": text}}))
    master = yaml.safe_load(meslab_cli("render", "compose").stdout)["services"]["master"]
    assert f"--cluster={text}".replace("$", "$$") in master["command"]
