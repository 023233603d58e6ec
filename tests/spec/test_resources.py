import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meslab.spec.resource import Resource, sharing_hint, totals
from meslab.spec.resources import format_resources, parse_resources
from meslab.spec.values import Items, Ranges, as_in_state
from tests.support import recorded

PLAINLY_MEANT = {"mem:4G": "mem:4096", "cpus:2\nmem:64": "cpus:2;mem:64"}


def shown(resources):
    """/state shows no empty resource, but always the standard scalars."""
    return {name: as_in_state(value) for name, value in totals(resources).items() if value}


def warnings_for(text):
    found = []
    parse_resources(text, found.append)
    return found


@pytest.mark.parametrize("case", recorded.accepted("resources"), ids=lambda case: case["text"])
def test_what_a_real_agent_accepted_means_the_same(case):
    resources = parse_resources(format_resources(parse_resources(case["text"])))
    assert shown(resources) == {name: value for name, value in case["total"].items() if value}
    roles = {each.role for each in resources} - {None, "*"}
    by_role = {role: shown(each for each in resources if each.role == role) for role in roles}
    assert by_role == case["reserved"]


@pytest.mark.parametrize("text", sorted(set(recorded.refused("resources")) - set(PLAINLY_MEANT)))
def test_what_a_real_agent_refused_is_refused_by_name(text):
    piece = "licences" if text.startswith("licences") else text
    with pytest.raises(ValueError, match=re.escape(piece)) as error:
        parse_resources(f"disk:100;{text}")
    assert "disk:100" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        *PLAINLY_MEANT.items(),
        ("mem:512MiB;disk(ml):1.5 tb", "mem:512;disk(ml):1572864"),
        ("cpus:2\r\n  mem:64\r\n", "cpus:2;mem:64"),
        ("ports:[1-2\n5-6]\nfpgas:{a\nb}", "ports:[1-2,5-6];fpgas:{a,b}"),
        ("ports:[5-9, 1-4, 8-12]", "ports:[1-12]"),
        ("cpus:0x10;mem:1e3;disk:.5", "cpus:16;mem:1000;disk:0.5"),
        (" cpus ( a/b ) : 2 ", "cpus(a/b):2"),
        ("", ""),
    ],
)
def test_is_read_as_meant(text, meant):
    assert format_resources(parse_resources(text)) == meant


def scalar(name="cpus", **more):
    return json.dumps([{"name": name, "type": "SCALAR", "scalar": {"value": 1}, **more}])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cpus:4G", "must be a number"),
        ("cpus:1,5", "must be a number"),
        ("cpus:1_0", "must be a number"),
        ("cpus:\u0663", "must be a number"),
        ("cpus:0.0001", "thousandths"),
        ("cpus:1e300", "limit"),
        (":4", "name:value"),
        ("(ml):4", "name is missing"),
        ("cpus():4", "not a role"),
        ("cpus(-x):4", "not a role"),
        ("fpgas:{a,a}", "twice"),
        ("fpgas:{a", "brackets"),
        ("ports:[8080]", "both its ends"),
        ("\u201ccpus:4\u201d", "typographic quote"),
        ("cpus:4;\xa0mem:64", "invisible"),
        ("cpus:1;" * 10_000, "limit"),
        ("[{", "not valid"),
        ("[" * 5000, "not valid"),
        ("[4]", "not a resource"),
        ('[{"name": "cpus"}]', "lacks 'type'"),
        (scalar(revocable={}), "revocable"),
        (scalar(ranges={}), "only one"),
        (scalar(reservations=[{"type": "DYNAMIC", "role": "a"}]), "STATIC"),
        (scalar("disk", disk={"persistence": {"id": "a"}}), "persistent"),
        ("file:///no/such/file", "cannot read"),
    ],
    ids=lambda value: value[:40],
)
def test_refusals_give_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_resources(text)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("gpu:4", "Did you mean 'gpus'"),
        ("gpu(*):4", "Did you mean 'gpus'"),
        ("CPUS:2", "Did you mean 'cpus'"),
        ("memory:512", "Did you mean 'mem'"),
        ("gpus:0.5", "whole GPUs"),
        ("gpus:{a,b}", "as a number"),
        ("mem:4", "mem:4G"),
        ("ports:[80,443]", "reads this as ports:[80-443]"),
        ("mem:4 096", "reads this as mem:4096"),
        (scalar(rol="ml"), "ignores the key 'rol'"),
    ],
)
def test_warns_where_mesos_does_what_nobody_meant(text, advice):
    [warning] = warnings_for(text)
    assert advice in warning


def test_deliberate_custom_resources_get_no_warning():
    assert warnings_for("vgpus:4;tpus:2;fpgas:{a, b};gpu_slots:2;ports:[1-2, 4-5];mem:4 G") == []


def test_json_stays_json_where_text_would_lose_something():
    text = scalar("disk", role="ml", disk={"source": {"type": "PATH", "path": {"root": "/a"}}})
    assert json.loads(format_resources(parse_resources(text))) == json.loads(text)


def test_a_file_is_read_as_mesos_reads_one(tmp_path):
    (tmp_path / "r").write_bytes(b"\xef\xbb\xbfcpus:3\r\n")
    assert parse_resources(f"file://{tmp_path}/r") == [Resource("cpus", 3.0)]


WORDS = st.text("ab:;{[ (,é", min_size=1, max_size=4)
SPANS = st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50)).map(sorted).map(tuple))
VALUES = (
    st.integers(0, 10**9).map(lambda thousandths: thousandths / 1000)
    | SPANS.map(Ranges.merged)
    | st.lists(WORDS, unique=True).map(tuple).map(Items)
)
RESOURCES = st.builds(Resource, WORDS, VALUES, st.sampled_from([None, "*", "ml", "a/b", "a:b"]))


@given(st.lists(RESOURCES, max_size=4, unique_by=lambda resource: resource.name))
def test_what_is_written_reads_back_the_same(resources):
    assert parse_resources(format_resources(resources)) == resources


PIECES = st.sampled_from([*"a:;,-[]{}() \n#.", "mem", "ports", "1", "20", "4G", "e3", "0x", "ml"])


@settings(max_examples=200)
@given(st.sampled_from(["", "a:", "mem(ml):", "ports:[1-", "a:{"]), st.lists(PIECES, max_size=6))
def test_any_text_is_refused_or_keeps_its_meaning_when_passed_on(start, pieces):
    try:
        resources = parse_resources(start + "".join(pieces))
    except ValueError:
        return
    assert parse_resources(format_resources(resources)) == resources


def test_amounts_are_rounded_before_they_are_added_as_mesos_does():
    assert totals(parse_resources("a:0.1234;a(ml):0.1234")) == {"a": 0.246}


@pytest.mark.parametrize(
    ("gpus", "slots"),
    [
        (0.25, 4),
        (".5", 2),
        (0.334, 3),
        (0.9, 2),
        (0.001, 128),
        (0.0, None),
        (1.5, None),
        ("", None),
    ],
)
def test_a_fraction_of_a_gpu_is_pointed_to_a_share(gpus, slots):
    assert re.findall(r"share: (\d+)", sharing_hint(gpus)) == ([str(slots)] if slots else [])
