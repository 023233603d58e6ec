"""Works out which GPU modes an engine supports, and why the better modes are unavailable."""

from meslab.drivers.engine.connection import Engine
from meslab.drivers.engine.gpu_detection import DetectedGpus
from meslab.drivers.engine.marathon_image import default_marathon
from meslab.drivers.engine.node_image import default_base
from meslab.plan.facts import Capabilities
from meslab.plan.held_cards import describe_holders

_NOT_ROOT = (
    "The engine {}, so its containers can neither create devices nor restrict access to them. "
    "An ordinary engine can do both."
)
_WSL = (
    "Under WSL 2 all GPUs are behind one device, /dev/dxg, which Mesos's isolator cannot divide. "
    "`--gpu-mode virtual` fences virtual GPUs, which have no card behind them."
)


def grants_root(engine: Engine) -> bool:
    return not engine.is_rootless and not engine.remaps_users


def engine_capabilities(engine: Engine, detected: DetectedGpus) -> Capabilities:
    modes: tuple[str, ...]
    if not grants_root(engine):
        modes = ("counted",)
        limit = _NOT_ROOT.format("is rootless" if engine.is_rootless else "remaps users")
    elif not detected.nvidia:
        modes, limit = ("virtual", "counted"), detected.why_none
    elif engine.is_wsl:
        modes, limit = ("counted", "virtual"), _WSL
    else:
        modes, limit = ("nvidia", "virtual", "counted"), ""
    if modes == ("counted",) and not detected.nvidia:
        limit += f" {detected.why_none}"
    return Capabilities(
        driver="docker",
        gpu_modes=modes,
        marathon=True,
        many_masters=True,
        alternative="",
        marathon_image=default_marathon(),
        gpu_limit=limit,
        cards=len(detected.nvidia.free_cards) if detected.nvidia else 0,
        holders=describe_holders(detected.nvidia),
        base_image=default_base(),
        provisional=detected.provisional,
    )
