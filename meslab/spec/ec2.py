"""The spec's section `ec2`."""

import math
import re
from ipaddress import IPv4Network, ip_network
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from meslab.spec.durations import seconds
from meslab.spec.hosts import split_list
from meslab.spec.resources import megabytes
from meslab.spec.section import Boolean, Integer, Section, lower, warner

_OFF = ("off", "never", "false", "no")
_SHORTEST_TTL, _TIME_TO_SET_UP, _LONGEST_TTL = 60, 20 * 60, 365 * 86_400
_SHORT_IDLE = 10 * 60
_MAX_TAGS = 45  # a resource takes 50, and meslab has 5 of its own
_LONGEST_TAG_KEY, _LONGEST_TAG_VALUE = 127, 256
_LARGEST_DISK = 65_536
_MAX_RULES = 59  # a security group takes 60, and traffic within the cluster needs one


def _matching(pattern: str, what: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.A):
            raise ValueError(f"{text!r} is not {what}")
        return str(text)

    return AfterValidator(check)


def _gigabytes(given: Any) -> Any:
    size = megabytes(given) if isinstance(given, str) else None
    return given if size is None or math.isinf(size) else math.ceil(size / 1024)


def _network(text: str) -> IPv4Network:
    try:
        network = ip_network(text.strip(), strict=False)
    except ValueError:
        raise ValueError(f"{text!r} is not an address or a range like 203.0.113.0/24") from None
    if not isinstance(network, IPv4Network):
        raise ValueError(f"{text!r} is IPv6, and the instances have IPv4 addresses only")
    if network == IPv4Network("0.0.0.0/32"):
        raise ValueError(f"nobody connects from {text}. Give your own address")
    return network


def _time_limit(given: Any, examples: str) -> str:
    text = str(given).strip().lower()
    if text in _OFF:
        return "off"
    if (length := seconds(text)) is None:
        raise ValueError(f"{given!r} is not a time. Write it as {examples}, or write off")
    if not text[-1].isalpha():
        raise ValueError(f"{text} has no unit. Write {text}h or {text}m, or write off")
    if not _SHORTEST_TTL <= length <= _LONGEST_TTL:
        raise ValueError(f"{text} is not between 1m and 365d. For no limit, write off")
    return text


def _tag(key: Any, value: Any) -> tuple[str, str]:
    if not isinstance(value, str | int | float):
        raise ValueError(f"the tag {key!r} needs one value. For an empty value, write ''")
    key, value = (str(e).lower() if isinstance(e, bool) else str(e) for e in (key, value))
    if key.lower().startswith("aws:"):
        raise ValueError(f"the tag {key!r} begins with aws:, which only AWS may use")
    if key == "Name" or key.startswith("meslab."):
        raise ValueError(f"meslab sets the tag {key!r} itself. Choose another key")
    if not key.strip() or len(key) > _LONGEST_TAG_KEY:
        raise ValueError(f"the key of a tag has 1 to {_LONGEST_TAG_KEY} characters, unlike {key!r}")
    if len(value) > _LONGEST_TAG_VALUE:
        raise ValueError(f"the value of the tag {key!r} has over {_LONGEST_TAG_VALUE} characters")
    if re.search(r"[\x00-\x1f\x7f]", key + value):
        raise ValueError(f"the tag {key!r} has a line break or another control character")
    return key, value


_Lower = BeforeValidator(lower)
InstanceType = Annotated[
    str, _Lower, _matching(r"[a-z][a-z0-9-]*\.[a-z0-9-]+", "an instance type, such as g4dn.xlarge")
]
_Region = Annotated[
    str, _Lower, _matching(r"[a-z]{2,4}(-[a-z]+)+-\d+", "a region, such as us-east-1")
]
_Subnet = Annotated[str, _Lower, _matching(r"subnet-[0-9a-f]{8,17}", "a subnet's id, subnet-...")]
_Image = Annotated[
    str,
    BeforeValidator(lambda given: given if "/" in str(given) else lower(given)),
    _matching(
        r"ami-[0-9a-f]{8,17}|(/[\w.-]+)+(:[\w.-]+)?",
        "an image's id, ami-..., or the path of an SSM parameter, /aws/service/...",
    ),
]
_Profile = Annotated[
    str,
    _matching(
        r"(arn:aws[a-z-]*:iam::\d{12}:instance-profile/([!-~]+/)?)?[\w+=,.@-]{1,128}",
        "the name or the ARN of an instance profile",
    ),
]
_Disk = Annotated[Integer, Field(ge=1, le=_LARGEST_DISK), BeforeValidator(_gigabytes)]


class Ec2(Section):
    region: _Region | None = None
    master_type: InstanceType = "t3.medium"
    agent_type: InstanceType | None = None
    subnet: _Subnet | None = None
    spot: Boolean = False  # for agents only: the cluster would not outlive its master
    disk: _Disk | None = None  # in GB
    image: _Image | None = None
    user: Annotated[str, _matching(r"\w[\w.-]{0,31}", "the name of a user")] = "ubuntu"
    ssh_from: Annotated[list[str], BeforeValidator(split_list)] | None = None
    """CIDR ranges. None stands for the user's current public address."""
    ttl: str = "8h"  # a duration with its unit, or "off"
    idle: str = "off"  # the same
    instance_profile: _Profile | None = None
    tags: dict[str, str] = {}

    @field_validator("ssh_from")
    @classmethod
    def _are_ranges(cls, given: list[str] | None, info: ValidationInfo) -> list[str] | None:
        if given is None:
            return None
        networks = list(dict.fromkeys(map(_network, given)))
        if not 0 < len(networks) <= _MAX_RULES:
            raise ValueError(
                f"give 1 to {_MAX_RULES} addresses, or leave ssh_from out to allow only your own"
            )
        for network in networks:
            if network.prefixlen <= 8 and str(network) != "10.0.0.0/8":
                reach = "much of the internet" if network.prefixlen else "the whole internet"
                warner(info, given)(f"ssh_from: {network} opens the instances' SSH port to {reach}")
        return [str(network) for network in networks]

    @field_validator("ttl", mode="before")
    @classmethod
    def _is_a_time(cls, given: Any, info: ValidationInfo) -> str:
        text = _time_limit(given, "8h, 90m or 2d")
        if (seconds(text) or math.inf) < _TIME_TO_SET_UP:
            warner(info, given)(f"ttl: after {text}, the instances may stop before they are set up")
        return text

    @field_validator("idle", mode="before")
    @classmethod
    def _is_an_idle_time(cls, given: Any, info: ValidationInfo) -> str:
        text = _time_limit(given, "30m or 2h")
        if (seconds(text) or math.inf) < _SHORT_IDLE:
            warner(info, given)(f"idle: after {text}, the instances may stop while an image loads")
        return text

    @field_validator("tags", mode="before")
    @classmethod
    def _are_tags(cls, given: Any) -> dict[str, str]:
        if not isinstance(given, dict):
            raise ValueError("give a mapping, such as {team: vision}")
        if len(given) > _MAX_TAGS:
            raise ValueError(f"give at most {_MAX_TAGS} tags")
        return dict(_tag(key, value) for key, value in given.items())

    @property
    def idle_seconds(self) -> float | None:
        """Returns the idle time in seconds, or None if it is off."""
        return seconds(self.idle)

    @property
    def ttl_seconds(self) -> float | None:
        """Returns the ttl in seconds, or None if it is off."""
        return seconds(self.ttl)
