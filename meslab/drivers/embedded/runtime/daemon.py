"""Stands in for the main() of mesos-master and mesos-agent, which Apache's library lacks."""

import ctypes
import os

from meslab.drivers.embedded.runtime import NODE_VARIABLE, abi, docker_tasks
from meslab.drivers.embedded.runtime.abi import STRING, Library, none, some, string

_OPTIONAL_STRING = f"RK6OptionI{STRING}E"
_SLAVE = "_ZN5mesos8internal5slave"
_NULL = 0

# Offsets in local::Flags.
_LOCAL_WORK_DIR, _LOCAL_AGENT_COUNT = 8, 40


def load(path: str) -> Library:
    """Loads Apache's library. No thread is started, so the process may still fork."""
    abi.load_any(abi.SASL, os.RTLD_GLOBAL)
    mesos = Library(path)
    # An agent uses curl for one thing: to learn the size of a URI that it is to cache. Loaded
    # earlier, curl's many libraries would be searched for each of Mesos's own symbols.
    if not abi.load_any(abi.CURL, os.RTLD_GLOBAL):
        mesos.do_without_curl()
    return mesos


def run(mesos: Library, role: str, flags: dict[str, str]) -> None:
    """Runs a master or an agent in this process, and returns when it has shut down."""
    os.environ["LIBPROCESS_IP"] = flags.pop("ip")
    os.environ["LIBPROCESS_PORT"] = flags.pop("port")
    name = "master" if role == "master" else "slave(1)"
    if flags.get("authenticate_http_readwrite") == "true" and NODE_VARIABLE in os.environ:
        from meslab.drivers.embedded.runtime.own_user import refuse_other_users

        refuse_other_users(mesos)
    realms = (some(f"mesos-{role}-{kind}") for kind in ("readwrite", "readonly"))
    mesos.call(f"_ZN7process10initializeE{_OPTIONAL_STRING}S9_S9_", some(name), *realms)
    _spawn(mesos, mesos.make("_ZN5mesos8internal14VersionProcessC1Ev"))  # serves /version
    actor = _start_master(mesos, flags) if role == "master" else _start_agent(mesos, name, flags)
    mesos.call("_ZN7process4waitERKNS_4UPIDERK8Duration", actor, abi.words([abi.FOREVER]))


def _start_master(mesos: Library, flags: dict[str, str]) -> int:
    """Starts mesos-local with no agents. It reads the master's flags from the environment."""
    local = mesos.make("_ZN5mesos8internal5local5FlagsC1Ev")
    string(flags.pop("work_dir"), local + _LOCAL_WORK_DIR)
    ctypes.c_int.from_address(local + _LOCAL_AGENT_COUNT).value = 0
    os.environ.update({f"MESOS_{name.upper()}": value for name, value in flags.items()})
    launch = "_ZN5mesos8internal5local6launchERKNS1_5FlagsEPNS_9allocator9AllocatorE"
    return mesos.make(launch, local, _NULL)


def _start_agent(mesos: Library, name: str, values: dict[str, str]) -> int:
    """Builds the agent's parts as src/slave/main.cpp does."""
    flags = _agent_flags(mesos, values)
    collector = mesos.make(f"{_SLAVE}16GarbageCollectorC1ERK{STRING}", string(values["work_dir"]))
    containerizer = mesos.make_or_exit(
        f"{_SLAVE}13Containerizer6createERKNS1_5FlagsEbPNS1_7FetcherEPNS1_16GarbageCollectorE"
        "PNS_14SecretResolverEPNS1_16VolumeGidManagerEPNS0_20PendingFutureTrackerE"
        "PNS1_9CSIServerE",
        flags,
        False,  # not inside mesos-local
        mesos.make(f"{_SLAVE}7FetcherC1ERKNS1_5FlagsE", flags),
        collector,
        mesos.make_or_exit(f"_ZN5mesos14SecretResolver6createE{_OPTIONAL_STRING}", none()),
        *[_NULL] * 3,
    )
    if NODE_VARIABLE in os.environ:  # and so not in the base image of the tests
        docker_tasks.refuse(mesos, containerizer)
    detector = mesos.make_or_exit(
        f"_ZN5mesos6master8detector14MasterDetector6createE{_OPTIONAL_STRING}SC_RKS3_I8DurationE",
        some(values["master"]),
        none(),
        none(),
    )
    files = f"_ZN5mesos8internal5FilesC1E{_OPTIONAL_STRING}RKS2_IPNS_10AuthorizerEE"
    agent = mesos.make(
        f"{_SLAVE}5SlaveC1ERK{STRING}RKNS1_5FlagsEPNS_6master8detector14MasterDetectorE"
        "PNS1_13ContainerizerEPNS0_5FilesEPNS1_16GarbageCollectorE"
        "PNS1_23TaskStatusUpdateManagerEPNS_5slave17ResourceEstimatorEPNSQ_13QoSControllerE"
        "PNS_15SecretGeneratorEPNS1_16VolumeGidManagerEPNS0_20PendingFutureTrackerE"
        "ON7process5OwnedINS1_9CSIServerEEE"
        "RK6OptionINS11_7network8internal6SocketINS17_4unix7AddressEEEE"
        "RKS16_IPNS_10AuthorizerEE",
        string(name),
        flags,
        detector,
        containerizer,
        mesos.make(files, some("mesos-agent-readonly"), none()),
        collector,
        mesos.make(f"{_SLAVE}23TaskStatusUpdateManagerC1ERKNS1_5FlagsE", flags),
        mesos.make_or_exit(f"_ZN5mesos5slave17ResourceEstimator6createE{_OPTIONAL_STRING}", none()),
        mesos.make_or_exit(f"_ZN5mesos5slave13QoSController6createE{_OPTIONAL_STRING}", none()),
        *[_NULL] * 3,  # secret generator, volume gid manager, future tracker
        abi.allocate(),  # an empty Owned<CSIServer>
        none(),  # executor socket
        none(),  # authorizer
    )
    return _spawn(mesos, agent)


def _spawn(mesos: Library, actor: int) -> int:
    """Starts a libprocess actor, and returns its UPID."""
    return mesos.make("_ZN7process5spawnEPNS_11ProcessBaseEb", abi.virtual_base(actor, 1), False)


def _agent_flags(mesos: Library, values: dict[str, str]) -> int:
    flags = mesos.make(f"{_SLAVE}5FlagsC1Ev")
    arguments = [f"--{name}={value}" for name, value in values.items()]
    mesos.load_flags(abi.virtual_base(flags, 2), arguments)
    return flags
