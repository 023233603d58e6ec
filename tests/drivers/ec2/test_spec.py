import pytest
import yaml

from meslab.base.errors import InputError
from meslab.spec.load import load_spec

PROFILE = "arn:aws:iam::123456789012:instance-profile/team/gpu"
TAGS = {"Cost Centre": "0123", "7": "1.10", "on": ""}


def load(tmp_path, keys, warn=pytest.fail):
    file = tmp_path / "meslab.yaml"
    file.write_text(f"driver: ec2\nec2: {{{keys}}}\n")
    return load_spec(file, {}, warn)


@pytest.mark.parametrize(
    ("keys", "field", "value"),
    [
        ("", "ttl_seconds", 8 * 3600),
        ("ttl: 90 Min", "ttl_seconds", 5400),
        ("ttl: off", "ttl_seconds", None),
        ("ttl: never", "ttl_seconds", None),
        ("ttl: false", "ttl_seconds", None),
        ("", "idle_seconds", None),
        ("idle: 30m", "idle_seconds", 1800),
        ("idle: off", "idle_seconds", None),
        ("instance_profile: GPU_jobs", "instance_profile", "GPU_jobs"),
        (f"instance_profile: '{PROFILE}'", "instance_profile", PROFILE),
        ("tags: {Cost Centre: 0123, 7: 1.10, on: ''}", "tags", TAGS),
        ("disk: 200", "disk", 200),
        ("disk: 200G", "disk", 200),
        ("disk: 1.5TB", "disk", 1536),
        ("spot: yes", "spot", True),
        ("region: US-Gov-West-1", "region", "us-gov-west-1"),
        ("agent_type: P6-B200.48xlarge", "agent_type", "p6-b200.48xlarge"),
        ("image: /team/gpu-24.04", "image", "/team/gpu-24.04"),
        ("user: admin, subnet: subnet-0123abcd", "user", "admin"),
        ("ssh_from: 192.0.2.1", "ssh_from", ["192.0.2.1/32"]),
        ("ssh_from: [10.1.2.3/8, 10.0.0.0/8]", "ssh_from", ["10.0.0.0/8"]),
    ],
)
def test_each_form_is_read_and_can_be_read_back(tmp_path, keys, field, value):
    spec = load(tmp_path, keys)
    assert getattr(spec.ec2, field) == value
    assert load_spec(spec.to_dict(), {}, pytest.fail) == spec
    assert load_spec(yaml.safe_load(spec.to_yaml()), {}, pytest.fail) == spec


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("ttl: 8", "8 has no unit"),
        ("ttl: 0h", "write off"),
        ("ttl: true", "not a time"),
        ("ttl: 9999d", "not between"),
        ("idle: 30", "30 has no unit"),
        ("idle: 5s", "not between"),
        ("instance_profile: 'arn:aws:iam::123456789012:role/gpu'", "not the name or the ARN"),
        ("tags: team=vision", "give a mapping"),
        ("tags: {team: [a, b]}", "needs one value"),
        ("tags: {team: }", "needs one value"),
        ("tags: {'AWS:x': a}", "only AWS may use"),
        ("tags: {meslab.owner: a}", "meslab sets the tag"),
        ("tags: {Name: a}", "meslab sets the tag"),
        ("tags: {'': a}", "1 to 127"),
        (f"tags: {{a: {'x' * 257}}}", "over 256"),
        (f"tags: {dict.fromkeys(range(46), 'a')}", "at most 45"),
        ("disk: 0", "disk: the value must be greater"),
        ("disk: big", "disk: the value must be a valid integer"),
        ("region: us-east-1a", "not a region"),
        ("master_type: t3medium", "not an instance type"),
        ("subnet: vpc-0123abcd", "not a subnet"),
        ("image: ubuntu", "not an image"),
        ("user: -oProxyCommand", "not the name of a user"),
        ("ssh_from: home.example.org", "not an address"),
        ("ssh_from: '::1'", "IPv4 addresses only"),
        ("ssh_from: 0.0.0.0", "nobody connects"),
        ("ssh_from: []", "leave ssh_from out"),
    ],
)
def test_a_bad_value_is_refused(tmp_path, keys, words):
    with pytest.raises(InputError, match=words):
        load(tmp_path, keys)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("ssh_from: 0.0.0.0/0", "the whole internet"),
        ("ttl: 5m", "before they are set up"),
        ("idle: 2m", "while an image loads"),
    ],
)
def test_a_doubtful_value_warns(tmp_path, keys, words):
    warnings = []
    load(tmp_path, keys, warnings.append)
    assert [words in each for each in warnings] == [True]


def test_values_from_python_and_a_groups_type():
    assert load_spec({"ec2": {"ttl": False}}, {}, pytest.fail).ec2.ttl_seconds is None
    with pytest.raises(InputError, match="no unit"):
        load_spec({"ec2": {"ttl": 8}}, {}, pytest.fail)
    with pytest.raises(InputError, match="not an instance type"):
        load_spec({"agents": [{"instance_type": "big"}]}, {}, pytest.fail)
