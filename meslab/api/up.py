"""The function `meslab.up`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from meslab.api.cluster import Cluster
from meslab.base.errors import DeclinedError, InputError, MeslabError
from meslab.base.reporter import Reporter
from meslab.lifecycle.emulated_marathon import spec_without_marathon
from meslab.lifecycle.target import stored_spec_or
from meslab.lifecycle.up import PortTakenError, bring_up
from meslab.spec.load import load_spec
from meslab.spec.model import Spec


def up(
    spec: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    driver: str | None = None,
    agents: int | None = None,
    gpus: int | None = None,
    gpu_mode: str | None = None,
    share: int | None = None,
    resources: str | Mapping[str, Any] | None = None,
    attributes: str | Mapping[str, Any] | None = None,
    masters: int | None = None,
    marathon: bool | None = None,
    retain: bool = False,
    quick_faults: bool | None = None,
    ip_hostnames: bool | None = None,
    auth: bool | Sequence[Mapping[str, str]] | None = None,
    hosts: Sequence[str] | None = None,
    yes: bool = False,
    private: bool = False,
) -> Cluster:
    """Starts, resumes or changes a cluster, and returns it once it is usable.

    `spec` is the path of a meslab.yaml, or a mapping with its keys. The other arguments override
    it as the options of `meslab up` do. `yes` agrees to all that the command would ask. Given
    only `name` or `driver`, an existing cluster keeps its spec.

    With `private`, the cluster is that of `meslab with`. It is always new, has a name of its own
    that starts with `name`, and is removed when this process ends, even by SIGKILL.
    """
    options = {
        **{"name": name, "driver": driver, "masters": masters, "marathon": marathon},
        **{"agents": agents, "gpus": gpus, "gpu_mode": gpu_mode, "share": share},
        **{"resources": resources, "attributes": attributes, "hosts": hosts},
        **{"quick_faults": quick_faults, "ip_hostnames": ip_hostnames, "auth": auth},
    }
    reporter = Reporter()
    reporter.agrees = yes
    loaded = load_spec(spec, options, reporter.warn)
    if private:
        from meslab.api.private import start_private_cluster

        return start_private_cluster(loaded, name, reporter, retain)
    if spec is None and all(options[key] is None for key in options.keys() - {"name", "driver"}):
        loaded = stored_spec_or(loaded)
    return start_cluster(loaded, reporter, retain)


def start_cluster(spec: Spec, reporter: Reporter, retain: bool) -> Cluster:
    """Starts the cluster, and adds doctor's findings to an error.

    It tries once more if a port is taken, or if Marathon fails under emulation.
    """
    try:
        try:
            record, created = bring_up(spec, reporter, retain)
        except PortTakenError as error:
            reporter.note(f"{error.cause} Trying other ports.")
            record, created = bring_up(spec, reporter, retain)
        except MeslabError as error:
            if not (smaller := spec_without_marathon(spec, error, reporter)):
                raise
            record, created = bring_up(smaller, reporter, retain)
    except (InputError, DeclinedError):
        raise
    except MeslabError as error:
        from meslab.doctor.advice import with_findings

        raise with_findings(error, spec) from error.__cause__
    return Cluster(record, reporter, created)
