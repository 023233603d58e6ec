from pathlib import Path

import pytest

from meslab import InputError
from meslab.spec.difference import differences
from meslab.spec.load import load_spec

CLEAN = """\
name: lab
driver: embedded
agents:
  - name: gpu
    count: 2
    gpus: 4
    resources: "mem:4096;fpgas:{f0,f1};ports:[9000-9100]"
    attributes: "hasGpu:true;cuda:12.10"
    flags: {strict: "false"}
"""


def load(content, **options):
    Path("meslab.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    return load_spec("meslab.yaml", options, lambda warning: None)


def refusal(content, **options):
    with pytest.raises(InputError) as error:
        load(content, **options)
    return str(error.value)


def with_line(key, text):
    lines = CLEAN.splitlines()
    return "\n".join(f"    {key}: {text}" if f" {key}:" in line else line for line in lines)


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        "---\n# mine\nversion: 1\nmaster_flags:\n" + CLEAN,
        CLEAN.replace("embedded", "Embedded"),
        CLEAN.replace("  - name", "    name"),
        CLEAN.replace("    count: 2", "    <<: {count: 2, gpus: 1}"),
        with_line("gpus", '"4"'),
        with_line("resources", "{mem: 4G, fpgas: {f0, f1}, ports: [9000-9100]}"),
        with_line("resources", "{mem: 4096, fpgas: [f0, f1], ports: '[9000-9100]'}"),
        with_line("resources", "['mem:4G', fpgas: [f0, f1], 'ports:[9000-9100]']"),
        with_line("resources", "|\n      mem:4G\n      fpgas:{f0,f1}\n      ports:[9000-9100]"),
        with_line("attributes", "{hasGpu: True, cuda: 12.10}"),
        with_line("flags", "{--strict: no}"),
        with_line("flags", "{no-strict: true}"),
    ],
)
def test_a_file_as_people_write_it_equals_the_clean_one(content):
    assert load(content) == load(CLEAN)


def test_the_clean_file_keeps_its_values_as_typed():
    [group] = load(CLEAN).agents
    assert (group.count, group.gpus, group.attributes) == (2, 4, "hasGpu:true;cuda:12.10")


def test_a_written_spec_reads_back_the_same():
    spec = load(with_line("flags", "{a: 'no', b: {k: v}, c: '$X {{y}}: #z'}"))
    assert spec.agents[0].flags == {"a": "no", "b": '{"k": "v"}', "c": "$X {{y}}: #z"}
    assert load(spec.to_yaml()) == spec


def test_an_empty_file_is_the_default_spec():
    assert load("# nothing\n") == load_spec(None, {}, print)


def test_a_list_of_ports_is_not_a_range():
    assert load(with_line("resources", "{ports: [80, 443]}")).agents[0].resources == (
        "ports:[80-80,443-443]"
    )


def test_resources_may_be_mesos_json_written_as_yaml():
    entry = "[{name: cpus, type: SCALAR, scalar: {value: 2}, role: ml}]"
    assert load(with_line("resources", entry)).agents[0].resources == "cpus(ml):2"


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name: a\nagnets: 2", "meslab.yaml:2: unknown key 'agnets'. Did you mean 'agents'?"),
        ("agents:\n- count: 1\n  gpu: 4", "meslab.yaml:3: unknown key 'gpu'. Did you mean 'gpus'?"),
        ("agents:\n  count: 1\n  Gpus:", "meslab.yaml:3: unknown key 'Gpus'. Did you mean 'gpus'?"),
        ("gpus: 4", "meslab.yaml:1: unknown key 'gpus' here. It belongs in a group"),
        ("agents: {mem: 4G}", "It belongs in 'resources'"),
        ("zzz: 1", "The keys here are version, name"),
        ("name: a\n\nname: b", "meslab.yaml:3: the key 'name' is already on line 1"),
        ("\nagents: many", "meslab.yaml:2: count: it must be a valid integer, not 'many'"),
        ("agents: 201", "less than or equal to 200"),
        ("agents: [{count: 150}, {count: 150}]", "past the limit of 200"),
        ("agents: [2]", "each item is a mapping"),
        ("agents: [{name: a}, {name: a}]", "two groups are named 'a'"),
        (with_line("resources", "cpus:two"), "meslab.yaml:7: resources: 'cpus:two'"),
        (
            with_line("resources", "gpus:2"),
            "they give gpus:2, but --gpus (the key gpus) asks for 4",
        ),
        (with_line("attributes", "{a: 'b;c:d'}"), "in two"),
        (with_line("attributes", "{a: }"), "'a' has no value"),
        (with_line("attributes", "gpu_mode:nvidia"), "sets the attribute gpu_mode itself"),
        (with_line("flags", "{strict: true, no-strict: true}"), "given twice"),
        ("name: ../up", "not a valid name"),
        ("version: 2", "Upgrade meslab"),
        ("agents:\n\t- count: 1", "meslab.yaml:2: not valid YAML"),
        ("name:\xa0a\nagents: 1", "no-break spaces"),
        ("name: a\n---\nname: b", "single document"),
        ("- 1", "a spec is a mapping"),
        ("name: café".encode("cp1252"), "not UTF-8"),
        ("#" * 70_000, "limit of 64 KB"),
        ("a: " + "[" * 30 + "]" * 30, "limit of 20 levels"),
        ("a: &a [*a]", "limit of 20 levels"),
        (BOMB, "limit of 50,000 values"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_refusal_names_the_place_and_the_cause(content, message):
    assert message in refusal(content)


def test_options_override_the_file():
    spec = load(CLEAN, name="other", agents=3, gpus=1, resources="cpus:2", attributes=None)
    [group] = spec.agents
    assert (spec.name, group.count, group.gpus, group.resources) == ("other", 3, 1, "cpus:2")
    assert group.attributes == "hasGpu:true;cuda:12.10"


def test_a_bad_option_is_not_blamed_on_the_file():
    assert refusal(CLEAN, resources="cpus:x").startswith("--resources: 'cpus:x'")
    assert refusal(CLEAN, agents=-1).startswith("--agents:")


def test_gpus_may_be_said_twice_if_both_agree():
    assert load("", gpus=3, resources="gpus:1;gpus(ml):2").agents[0].gpus == 3
    assert "gpus:4" in refusal("", gpus=2, resources="gpus:4")


def test_agents_cannot_resize_several_groups():
    assert "which of the spec's 2 groups" in refusal("agents: [{name: a}, {name: b}]", agents=3)


def test_options_leave_the_callers_mapping_alone():
    mapping = {"agents": [{"gpus": 1}]}
    load_spec(mapping, {"gpus": 2, "name": "x"}, print)
    assert mapping == {"agents": [{"gpus": 1}]}


def test_differences_name_the_keys_and_ignore_order():
    reordered = with_line("attributes", "cuda:12.10;hasGpu:true")
    assert differences(load(CLEAN), load(reordered, gpus=1)) == ["agents[0].gpus: 4 -> 1"]
