"""Lists the clusters that exist, including those whose state file is lost."""

from meslab.base.errors import DriverDownError, MeslabError
from meslab.base.recordio import Json
from meslab.base.reporter import Reporter
from meslab.base.versioned_json import NewerFormatError
from meslab.drivers.hosts.hosts_file import HostsFile
from meslab.drivers.registry import all_drivers, open_driver
from meslab.state.status import read_status
from meslab.state.store import Record, Store, stored_names


def cluster_names() -> list[str]:
    return sorted(stored_names().union(*(each.clusters() for each in all_drivers())))


def read_record(name: str) -> Record:
    """Returns the stored record of a cluster. Raises MeslabError if there is none."""
    if record := Store(name).read():
        return record
    names = cluster_names()
    if name in names:
        raise MeslabError(
            f"The cluster {name!r} has lost its state file, or its `meslab up` was interrupted.",
            f"`meslab down --name {name}` removes what is left of it.",
        )
    others = f", or choose with --name among {', '.join(names)}" if names else ""
    raise MeslabError(f"There is no cluster named {name!r}.", f"Start it with `meslab up`{others}.")


def summary(name: str, reporter: Reporter) -> Json:
    """Returns a cluster's row of `meslab ls`."""
    row: Json = {"name": name, "driver": None, "state": "damaged", "master_url": None, "agents": 0}
    try:
        if hosts := HostsFile(name).read():
            row["driver"] = hosts.driver
        if record := Store(name).read():
            driver = open_driver(record.driver, name, reporter)
            row["driver"], row["agents"] = record.driver, len(record.plan.agents)
            row["master_url"] = driver.url(record.plan.master.address)
            status = read_status(record.plan, driver, 0, record.faults)
            row["state"], row["master_url"] = status.state, status.master_url
    except DriverDownError:
        row["state"] = "unreachable"
    except NewerFormatError as error:
        row["state"] = "newer"
        reporter.note(f"{error.cause} {error.fix}")
    except MeslabError:
        pass
    return row
