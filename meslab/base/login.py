"""A principal with its secret."""

from base64 import b64encode
from dataclasses import dataclass, field

LOGIN_FILE = "login"
"""The name of the file in which a node of a cluster with `auth` has PRINCIPAL:SECRET."""


@dataclass(frozen=True)
class Login:
    principal: str
    secret: str = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> "Login":
        return cls(*text.split(":", 1))

    @property
    def text(self) -> str:
        return f"{self.principal}:{self.secret}"


def headers_for(login: Login | None) -> dict[str, str]:
    """Returns the headers of HTTP's basic authentication."""
    return {"Authorization": f"Basic {b64encode(login.text.encode()).decode()}"} if login else {}
