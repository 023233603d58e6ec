""".meslabignore, against git itself."""

import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import meslab
from meslab.drivers.hosts.folder_contents import folder_contents

FILES = [
    *("a.log", "b", "#c", "!d", "e ", "é.log", "src/a.log", "src/b/a.log", "src/b/src"),
    *("data/b", "data/src/a.log", "data/src/data/b"),
]
NAMES = ["*", "**", "*.log", "a.log", "b", "src", "data", "?", "[a-c]*", "[!a]*", "d**", "é*"]
PATTERNS = st.builds(
    lambda start, names, end: start + "/".join(names) + end,
    st.sampled_from(["", "", "!", "/", "!/"]),
    st.lists(st.sampled_from(NAMES), min_size=1, max_size=3),
    st.sampled_from(["", "", "/", "  "]),
)


@pytest.fixture
def folder(tmp_path):
    for name in FILES:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    Path("link").symlink_to("data")
    return tmp_path


def copied(folder):
    paths = folder_contents(folder, "--workdir").paths
    return {str(p.relative_to(folder)) for p in paths if p.is_symlink() or not p.is_dir()}


@pytest.fixture
def listed_by_git(tmp_path_factory):
    git = "git", f"--git-dir={tmp_path_factory.mktemp('git')}", "--work-tree=."
    subprocess.run([*git, "init", "--quiet"], check=True)
    words = *git, "ls-files", "-z", "--others", "--exclude-per-directory=.meslabignore"
    return lambda: set(os.fsdecode(subprocess.check_output(words)).split("\0")[:-1])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(top=st.lists(PATTERNS, max_size=4), nested=st.lists(PATTERNS, max_size=2))
@example(["*.log", "!src"], [])
@example(["data/", "!data/b"], ["!*.log"])
@example(["data/**", "!data/b"], [])
@example(["*", "!*/", "!*.log"], [])
@example(["#c", "\\!d", "e\\ ", "", "link/", "/", " b"], [])
@example(["\\#c", "!d", "e "], [])
def test_the_rules_are_gits(folder, listed_by_git, top, nested):
    Path(".meslabignore").write_text("\n".join(top))
    Path("data/.meslabignore").write_text("\n".join(nested))
    assert copied(folder) == listed_by_git()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows_means_the_same(folder, encoding):
    Path(".meslabignore").write_bytes("é.log\r\nsrc/\r\n/data\r\n".encode(encoding))
    assert copied(folder) == {".meslabignore", "a.log", "b", "#c", "!d", "e ", "link"}


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"a\ndata\\\n", r":2: 'data\\\\' is not a pattern"), (b"\xe9.log", "is not UTF-8")],
)
def test_a_file_that_cannot_be_understood_is_refused(folder, content, message):
    Path(".meslabignore").write_bytes(content)
    with pytest.raises(meslab.InputError, match=message):
        copied(folder)
