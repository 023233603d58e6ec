"""Lets `up` go on without a Marathon that nobody asked for, if it fails under emulation."""

from meslab.base.errors import MeslabError
from meslab.base.reporter import Reporter
from meslab.drivers.optional import SingleEngine
from meslab.drivers.registry import open_driver
from meslab.spec.model import Spec
from meslab.state.readiness import NodeStartError
from meslab.state.store import Store


def spec_without_marathon(asked: Spec, error: MeslabError, reporter: Reporter) -> Spec | None:
    """Returns the spec to try next after `up` has failed, and says why. None means give up.

    Marathon's flags count as asking for it, and may be what it died of.
    """
    failure = error.__cause__
    if not isinstance(failure, NodeStartError) or failure.node.role != "marathon":
        return None
    if asked.marathon or asked.marathon_flags or Store(asked.name).read():
        return None
    driver, container = open_driver(failure.driver, asked.name), failure.node.container
    if not isinstance(driver, SingleEngine) or not container:
        return None
    from meslab.drivers.engine.marathon_image import describe_emulation

    with driver.open_engine() as engine:
        emulation = describe_emulation(engine, str(container.image))
    if not emulation:
        return None
    reporter.warn(
        f"this cluster will have no Marathon, since {failure.cause}\n"
        f"{emulation} --no-marathon saves this attempt."
    )
    return asked.model_copy(update={"marathon": False})
