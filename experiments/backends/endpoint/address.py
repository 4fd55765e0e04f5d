"""The flags that say where a completions server is, and how to use it."""

import urllib.parse
from dataclasses import dataclass

from experiments.errors import RunError

_EXAMPLE = "http://127.0.0.1:8080/v1"
MOST_CONCURRENT = 256


@dataclass(frozen=True)
class Endpoint:
    url: str
    """The server's base address. It is kept without a final slash or `/completions`."""
    tokenizer: str | None = None
    """A hub id, a folder or a file. By default, the server's own tokenizer or else the model's."""
    concurrency: int | None = None
    """The most requests in flight. By default, the server's number of slots, or else 8."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "url", _base_address(self.url))
        count = self.concurrency
        if count is not None and not (type(count) is int and 1 <= count <= MOST_CONCURRENT):
            raise RunError(
                f"--concurrency must be a whole number from 1 to {MOST_CONCURRENT}, not {count!r}."
            )


def _base_address(url: str) -> str:
    """No message repeats the address, because a faulty one may hold a key."""
    try:
        parts = urllib.parse.urlsplit(str(url).strip())
        is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_address = False
    if not is_address:
        raise RunError(f"--endpoint must be an http or https address, such as {_EXAMPLE}.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise RunError(
            "--endpoint is recorded with the results, so it cannot hold a user name, a password or "
            f"a query. Give the bare address, such as {_EXAMPLE}, and put the key in TARE_API_KEY."
        )
    path = parts.path.rstrip("/").removesuffix("/chat/completions").removesuffix("/completions")
    return f"{parts.scheme}://{parts.netloc.lower()}{path}"
