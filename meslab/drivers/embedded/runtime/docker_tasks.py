"""Makes an embedded agent fail a DOCKER task with a reason that names the Docker driver.

Mesos reports such a task as an "unknown container", and gives the cause only in the agent's log.
"""

import ctypes

from meslab.drivers.embedded.runtime import abi
from meslab.drivers.embedded.runtime.abi import Library

_REASON = (
    "meslab's embedded driver cannot run DOCKER containers. Start the cluster with --driver docker"
)
_FAILED_LAUNCH = (
    "_ZN7process6FutureIN5mesos8internal5slave13Containerizer12LaunchResultEEC1ERKNS_7FailureE"
)
# Containerizer::launch takes the place for its result, `this`, and four references.
_Launch = ctypes.CFUNCTYPE(*[ctypes.c_void_p] * 7)
_VTABLE_HEAD, _VTABLE_SLOTS, _LAUNCH_SLOT = 2, 32, 3  # it has fewer slots than that
_CONTAINER_INFO = 0xD0  # the pointer's offset in a ContainerConfig
_TYPE, _DOCKER = 0x78, 1  # the offset in a ContainerInfo, and the value

_callbacks: list[object] = []  # which C++ may call for as long as the daemon runs


def refuse(mesos: Library, containerizer: int) -> None:
    """Gives the containerizer a copy of its vtable, in which `launch` first checks the type."""
    start = abi.pointer_at(containerizer) - 8 * _VTABLE_HEAD
    table = [abi.pointer_at(start + 8 * slot) for slot in range(_VTABLE_HEAD + _VTABLE_SLOTS)]
    original = _Launch(table[_VTABLE_HEAD + _LAUNCH_SLOT])
    failure = abi.string(_REASON)  # a Failure is only its message

    def launch(result: int, this: int, container_id: int, config: int, *rest: int) -> int:
        info = abi.pointer_at(config + _CONTAINER_INFO)
        if info and ctypes.c_int.from_address(info + _TYPE).value == _DOCKER:
            mesos.call(_FAILED_LAUNCH, result, failure)
        else:
            original(result, this, container_id, config, *rest)
        return result

    _callbacks.append(callback := _Launch(launch))
    table[_VTABLE_HEAD + _LAUNCH_SLOT] = ctypes.cast(callback, ctypes.c_void_p).value or 0
    abi.words([abi.words(table) + 8 * _VTABLE_HEAD], containerizer)
