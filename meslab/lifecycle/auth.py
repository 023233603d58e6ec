"""Makes a cluster's secret, and tells whether this machine calls for `auth`."""

import os
import pwd
import secrets
import sys
from contextlib import suppress
from pathlib import Path

from meslab.plan.model import Plan

AUTH_ADVICE = "This machine's other users can use the cluster too. `up --auth` keeps them out."
_PASSWD, _SESSIONS = Path("/etc/passwd"), Path("/run/user")
_LOGIN_UIDS = range(501 if sys.platform == "darwin" else 1000, 60_000)


def secret_for(stored: Plan | None) -> str:
    """Returns the secret of the stored plan, or else a new one."""
    return stored.login.secret if stored and stored.login else secrets.token_hex(16)


def has_other_login_users() -> bool:
    """Returns whether somebody else has an account with a shell, or a session, on this machine."""
    uids = {uid for uid, shell in _accounts() if not shell.endswith(("/nologin", "/false"))}
    uids = {uid for uid in uids if uid in _LOGIN_UIDS}
    with suppress(OSError):  # for the users of a directory service, whose uids may be any
        sessions = (int(name) for name in os.listdir(_SESSIONS) if name.isdecimal())
        uids |= {uid for uid in sessions if uid >= _LOGIN_UIDS.start}
    return bool(uids - {os.getuid(), int(os.environ.get("SUDO_UID") or 0)})


def _accounts() -> list[tuple[int, str]]:
    if sys.platform == "darwin":
        return [(each.pw_uid, each.pw_shell) for each in pwd.getpwall()]
    with suppress(OSError):  # getpwall would list a whole LDAP directory, which takes long
        rows = (line.split(":") for line in _PASSWD.read_text(errors="replace").splitlines())
        return [(int(row[2]), row[6]) for row in rows if len(row) == 7 and row[2].isdecimal()]
    return []
