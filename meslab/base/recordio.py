"""Encodes and decodes the JSON of Mesos's HTTP APIs. The executor needs this to be stdlib only."""

import json
from collections.abc import Iterator
from io import BufferedIOBase
from typing import Any

Json = dict[str, Any]

HEADERS = {"Content-Type": "application/json", "Accept": "application/json"}
NO_SUCH_ROUTE = b"404 Not Found."
"""The body of libprocess's answer to an unknown path. The APIs' own 404s name what is missing."""
NO_OUTPUT = {"labels": [{"key": "meslab.no_output"}]}
"""The labels of a final status whose task has printed nothing, so its sandbox need not be read."""


def to_bytes(text: str) -> bytes:
    """Encodes a Mesos string. Those may hold any bytes, and surrogates stand for invalid UTF-8."""
    return text.encode(errors="surrogateescape")


def encode(message: Json) -> bytes:
    return to_bytes(json.dumps(message, ensure_ascii=False))


def decode(data: bytes) -> Json:
    message: Json = json.loads(data.decode(errors="surrogateescape"))
    return message


def events(stream: BufferedIOBase) -> Iterator[Json]:
    """Yields the events of a RecordIO stream: each is its length, a newline, then its JSON."""
    while length := stream.readline():
        yield decode(stream.read(int(length)))
