"""Checks that this machine can load Apache's binary."""

import os
import platform
from pathlib import Path

from meslab.base.errors import MeslabError
from meslab.drivers.embedded.runtime.abi import CXX, SASL, ZLIB, load_any

# The packages that hold each library: Debian's, then Fedora's.
_PACKAGES = {
    SASL: ("libsasl2-2", "cyrus-sasl-lib"),
    CXX: ("libstdc++6", "libstdc++"),
    ZLIB: ("zlib1g", "zlib"),
}


def check_host() -> None:
    system, machine = platform.system(), platform.machine()
    if (system, machine) != ("Linux", "x86_64") or platform.libc_ver()[0] != "glibc":
        raise MeslabError(
            "The embedded driver runs Apache's binary, which is for Linux on x86-64 with glibc. "
            f"This is {system} on {machine}, with {platform.libc_ver()[0] or 'another C library'}.",
            "Use --driver docker, or --driver vm, which brings its own engine.",
        )
    for names, (debian, fedora) in _PACKAGES.items():
        if not load_any(names):
            raise MeslabError(
                f"Mesos needs the library {names[0].partition('.')[0]}, which is not installed.",
                f"Run `sudo apt-get install {debian}`, or `sudo dnf install {fedora}`.",
            )


def check_host_for_auth() -> None:
    folders = ("usr/lib*/sasl2", "usr/lib/*/sasl2")
    if not os.environ.get("SASL_PATH") and not any(
        any(Path("/").glob(f"{folder}/libcrammd5.so*")) for folder in folders
    ):
        raise MeslabError(
            "For authentication, Mesos needs SASL's CRAM-MD5 module, which is not installed.",
            "Run `sudo apt-get install libsasl2-modules`, or `sudo dnf install cyrus-sasl-md5`.",
        )
