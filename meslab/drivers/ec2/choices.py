"""Chooses the instance types, and checks that they could be launched. It changes nothing."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from meslab.base.errors import InputError, MeslabError
from meslab.base.recordio import Json
from meslab.base.reporter import Reporter
from meslab.drivers.ec2.account import check_quotas, with_prices
from meslab.drivers.ec2.api import Api
from meslab.drivers.ec2.images import find_images
from meslab.drivers.ec2.model import DOWN_FIRST, InstanceChoice, InstanceRequest
from meslab.drivers.ec2.network import Subnet, find_subnets, reachable_subnets
from meslab.drivers.ec2.profiles import check_profile_exists
from meslab.drivers.ec2.resources import ClusterResources, by_node
from meslab.drivers.ec2.tags import PUBLIC, tags_of
from meslab.spec.ec2 import Ec2

# Each type's number of GPUs, cheapest first. The order is fixed so that the choice does not depend
# on prices, or on the right to read them. Bare metal boots too slowly; Arm runs too few images.
_GPU_TYPES = {
    "g4dn.xlarge": 1,
    "g6.xlarge": 1,
    "g5.xlarge": 1,
    "g6e.xlarge": 1,
    "g4dn.12xlarge": 4,
    "g6.12xlarge": 4,
    "g5.12xlarge": 4,
    "g6e.12xlarge": 4,
    "g6.48xlarge": 8,
    "g5.48xlarge": 8,
    "p4d.24xlarge": 8,
    "g6e.48xlarge": 8,
}
_CPU_TYPES = ["m6i.large", "m5.large", "m7i.large", "t3.large"]


def find_choices(
    resources: ClusterResources,
    settings: Ec2,
    requests: Sequence[InstanceRequest],
    priced: bool,
    reporter: Reporter,
) -> list[InstanceChoice]:
    api, alive = resources.api, resources.alive()
    possible = {name for each in requests for name in _candidates(settings, each)}
    subnets = all_subnets = find_subnets(api, settings, possible)
    present = {name: each["InstanceType"] for name, each in by_node(alive).items()}
    if any(each.name not in present for each in requests):
        subnets = reachable_subnets(all_subnets)
    types = {
        # An instance keeps its type even if the region has gained a cheaper one.
        each.name: present[each.name]
        if present.get(each.name) in _candidates(settings, each)
        else _choose_type(settings, each, subnets, api.region)
        for each in requests
    }
    infos = _describe_types(api, set(types.values()))
    choices = [
        replace(
            _as_choice(each, infos[types[each.name]], settings.spot and each.role == "agent"),
            alternatives=_rest_of_row(_candidates(settings, each), types[each.name]),
        )
        for each in requests
    ]
    check_unchanged(alive, choices, all_subnets)
    check_profile_exists(api, settings.instance_profile)
    missing = [choice for choice in choices if choice.name not in present]
    find_images(api, settings, missing)
    check_quotas(api, missing)
    for name in sorted({choice.type for choice in choices if not choice.gpus}):
        if _gpus_of(infos[name]):
            reporter.warn(f"{name} has no whole NVIDIA GPU, so its agent gets no real GPU.")
    return with_prices(api, choices, [each.zone for each in subnets]) if priced else choices


def next_choice(api: Api, sold_out: InstanceChoice, settings: Ec2) -> InstanceChoice | None:
    """Returns the first of a type's alternatives that the subnets' zones have, with its price."""
    if not (names := sold_out.alternatives):
        return None
    subnets = reachable_subnets(find_subnets(api, settings, names))
    sold = [name for name in names if any(name in subnet.types for subnet in subnets)]
    request = InstanceRequest(sold_out.name, sold_out.role, None, None)
    for name in sold:
        with suppress(MeslabError):  # it is not sold as spot, or the quota is too low for it
            choice = _as_choice(request, _describe_types(api, {name})[name], sold_out.spot)
            check_quotas(api, [choice])
            choice = replace(choice, alternatives=names[names.index(name) + 1 :])
            return with_prices(api, [choice], [each.zone for each in subnets])[0]
    return None


def _rest_of_row(candidates: list[str], chosen: str) -> tuple[str, ...]:
    """Returns the later candidates that have as many GPUs as the chosen one."""
    later = candidates[candidates.index(chosen) + 1 :]
    return tuple(name for name in later if _GPU_TYPES.get(name) == _GPU_TYPES.get(chosen))


def check_unchanged(
    alive: list[Json], choices: Sequence[InstanceChoice], subnets: list[Subnet]
) -> None:
    """Raises InputError if an existing instance's type, spot setting or subnet would change."""
    present = by_node(alive)
    for choice in choices:
        if not (instance := present.get(choice.name)):
            continue
        has = _kind(instance["InstanceType"], instance.get("InstanceLifecycle") == "spot")
        if has != (wants := _kind(choice.type, choice.spot)):
            raise InputError(f"{choice.name} is {has}, and the spec asks for {wants}.", DOWN_FIRST)
        if not (subnet := next((e for e in subnets if e.id == instance["SubnetId"]), None)):
            raise InputError(
                f"{choice.name} is in {instance['SubnetId']}, but the spec names another subnet.",
                DOWN_FIRST,
            )
        if subnet.public and not subnet.public_by_default and PUBLIC not in tags_of(instance):
            raise InputError(
                f"{choice.name} was launched without a public address, and cannot get one.",
                "Set `ssh_from` to your address in the instance's network, or run `meslab down` "
                "first, which deletes the instances' disks.",
            )


def _kind(name: str, spot: bool) -> str:
    return f"a spot {name}" if spot else f"an on-demand {name}"


def _candidates(settings: Ec2, request: InstanceRequest) -> list[str]:
    """Returns the types that would meet the request, best first."""
    default = settings.master_type if request.role == "master" else settings.agent_type
    if named := request.type or default:
        return [named]
    if request.gpus == 0:
        return _CPU_TYPES
    if enough := [name for name, gpus in _GPU_TYPES.items() if gpus >= (request.gpus or 1)]:
        return enough
    raise InputError(
        f"{request.name} asks for {request.gpus} GPUs, and meslab knows no instance type "
        f"with more than {max(_GPU_TYPES.values())}.",
        "Use more agents with fewer GPUs each, or name a type with `agent_type` under `ec2`.",
    )


def _choose_type(
    settings: Ec2, request: InstanceRequest, subnets: Sequence[Subnet], region: str
) -> str:
    names = _candidates(settings, request)
    for name in names:
        if any(name in subnet.types for subnet in subnets):
            return name
    where = f"{subnets[0].zone}, the zone of {settings.subnet}," if settings.subnet else region
    key = "master_type" if request.role == "master" else "agent_type"
    if request.type and request.type != settings.agent_type:
        key = "instance_type"
    raise InputError(
        f"{where} has no instance type {' or '.join(names)}, for {request.name}.",
        f"Change `{key}`, or the "
        f"{'subnet' if settings.subnet else 'region'}. "
        f"`aws ec2 describe-instance-type-offerings --region {region}` lists the types.",
    )


def _describe_types(api: Api, names: set[str]) -> dict[str, Json]:
    found = api.list_all(
        "describe_instance_types", "InstanceTypes", {}, InstanceTypes=sorted(names)
    )
    return {each["InstanceType"]: each for each in found}


def _as_choice(request: InstanceRequest, info: Json, spot: bool) -> InstanceChoice:
    architectures = {"x86_64", "arm64"} & set(info["ProcessorInfo"]["SupportedArchitectures"])
    if not architectures:
        raise InputError(f"{info['InstanceType']} does not run Linux.", "Choose another type.")
    if spot and "spot" not in info["SupportedUsageClasses"]:
        raise InputError(f"{info['InstanceType']} is not sold as spot.", "Turn `spot` off.")
    gpus = [each for each in _gpus_of(info) if each["Manufacturer"] == "NVIDIA" and each["Count"]]
    return InstanceChoice(
        name=request.name,
        role=request.role,
        type=info["InstanceType"],
        cpus=info["VCpuInfo"]["DefaultVCpus"],
        mem=info["MemoryInfo"]["SizeInMiB"],
        gpus=sum(each["Count"] for each in gpus),
        gpu_model=gpus[0]["Name"] if gpus else "",
        gpu_memory=gpus[0].get("MemoryInfo", {}).get("SizeInMiB") if gpus else None,
        architecture=architectures.pop(),
        spot=spot,
        price=None,
    )


def _gpus_of(info: Json) -> list[Json]:
    """Returns the type's GPUs of any manufacturer. A fraction of a GPU has the count 0."""
    return [{"Count": 0} | each for each in info.get("GpuInfo", {}).get("Gpus", [])]
