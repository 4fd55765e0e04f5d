"""JSON over HTTP, with bounded retries. This is the only module that knows the key."""

import ipaddress
import json
import logging
import os
import time
from typing import Any

import urllib3
from urllib3.exceptions import (
    HTTPError,
    InvalidHeader,
    LocationParseError,
    MaxRetryError,
    ReadTimeoutError,
)

from experiments.backends.endpoint.address import MOST_CONCURRENT
from experiments.errors import RunError

RETRIES = 6
BACKOFF_SECONDS = 0.5
"""The waits double, so that six retries take about half a minute."""
LONGEST_WAIT = 120
_TRIAL_RETRIES = 2
_CONNECT_SECONDS, _QUICK_SECONDS, _COMPLETION_SECONDS = 3.0, 10.0, 120.0
_TRANSIENT = frozenset({408, 409, 429, *range(500, 600)}) - {501}
_LONGEST_REPLY = 1 << 28  # llama.cpp lists a vocabulary in about 100 bytes a token
_RESUMES = "The same command resumes."
_log = logging.getLogger("tare")


class Refused(RunError):
    """The server will not take this request, although it may take others."""


class Redirected(Refused):
    """The server has moved this route."""


class _Retry(urllib3.Retry):
    def get_retry_after(self, response: urllib3.BaseHTTPResponse) -> float | None:
        seconds = self._asked_wait(response.headers)
        if seconds > LONGEST_WAIT:
            raise RunError(
                f"--endpoint asks for a wait of {seconds:,.0f} seconds (status {response.status}), "
                f"and tare waits at most {LONGEST_WAIT}. Try again later. {_RESUMES}"
            )
        if seconds >= 5:
            _log.info("The server is busy, and asks for a wait of %.0f seconds.", seconds)
        return seconds if seconds > 0 else None

    def _asked_wait(self, headers: urllib3.HTTPHeaderDict) -> float:
        for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
            try:
                return unit * float(headers.get(name, ""))
            except ValueError:
                continue
        try:
            return self.parse_retry_after(headers.get("retry-after", ""))  # a date
        except (InvalidHeader, ValueError, OverflowError):
            return 0


class _TrialRetry(_Retry):
    """Some servers answer with status 500 to whatever they do not support, so waiting is no use."""

    def is_retry(self, method: str, status_code: int, has_retry_after: bool = False) -> bool:
        gives_up = status_code == 500 and len(self.history) >= _TRIAL_RETRIES
        return not gives_up and super().is_retry(method, status_code, has_retry_after)


class Client:
    """Several threads may use it at once. It follows no redirect and uses no proxy."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.root = url.removesuffix("/v1")
        """Where servers put the routes that are not part of OpenAI's interface."""
        self._key, self.completion_seconds = _key_for(url), _completion_seconds()
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        self._pool = urllib3.PoolManager(maxsize=MOST_CONCURRENT, headers=headers)

    def complete(self, body: dict[str, Any], is_trial: bool) -> dict[str, Any]:
        return self.ask(f"{self.url}/completions", body, self.completion_seconds, is_trial)

    def ask_if_offered(self, url: str) -> dict[str, Any]:
        """The reply is empty if the server has no such route."""
        try:
            return self.ask(url, None, is_trial=True)
        except Refused as refusal:
            # Routes outside the user's address may lead anywhere, such as to a login page.
            if isinstance(refusal, Redirected) and url == f"{self.url}/models":
                raise
            return {}

    def ask(
        self,
        url: str,
        body: dict[str, Any] | None,
        seconds: float = _QUICK_SECONDS,
        is_trial: bool = False,
    ) -> dict[str, Any]:
        """A trial asks for something that the server may lack, so status 500 is a refusal."""
        retry = (_TrialRetry if is_trial else _Retry)(
            total=RETRIES,
            connect=2,
            read=3,
            other=0,
            allowed_methods=None,
            status_forcelist=_TRANSIENT,
            backoff_factor=BACKOFF_SECONDS,
            backoff_jitter=BACKOFF_SECONDS,
            raise_on_status=False,
        )
        options: dict[str, Any] = {"retries": retry, "redirect": False, "preload_content": False}
        timeout = urllib3.Timeout(connect=_CONNECT_SECONDS, read=seconds)
        method = "GET" if body is None else "POST"
        try:
            response = self._pool.request(method, url, json=body, timeout=timeout, **options)
            data = _read_within(seconds, response)
        except (HTTPError, TimeoutError) as error:
            raise self._no_reply(error, seconds) from None
        try:
            reply = json.loads(data)
        except (ValueError, RecursionError):
            reply = None
        if response.status == 200 and isinstance(reply, dict) and not reply.get("error"):
            return reply
        raise self._failure(url, response.status, reply or data.decode(errors="replace"), is_trial)

    def quoted(self, text: object) -> str:
        """The server's words, fit to be shown or stored. A server may repeat the key in them."""
        words = str(text)
        if self._key:
            for spelling in (self._key, json.dumps(self._key)[1:-1], repr(self._key)[1:-1]):
                words = words.replace(spelling, "[key]")
        return " ".join("".join(c if c.isprintable() else " " for c in words).split())[:300]

    def _no_reply(self, error: Exception, seconds: float) -> RunError:
        cause = error.reason if isinstance(error, MaxRetryError) and error.reason else error
        if isinstance(cause, ReadTimeoutError | TimeoutError):
            remedy = "Check the server"
            if seconds == self.completion_seconds:
                remedy += ", lower --concurrency, or set TARE_TIMEOUT to more seconds"
            return RunError(
                f"--endpoint {self.url} gave no complete reply within {seconds:g} seconds. "
                f"{remedy}. {_RESUMES}"
            )
        reason = self.quoted(cause.__cause__ or (cause.args[-1] if cause.args else cause))
        return RunError(
            f"Cannot reach --endpoint {self.url} ({reason}). Check the address, and that the "
            f"server is running. {_RESUMES}"
        )

    def _failure(self, url: str, status: int, detail: Any, is_trial: bool) -> RunError:
        for key in ("error", "message", "detail"):
            detail = detail.get(key, detail) if isinstance(detail, dict) else detail
        said = f'--endpoint: {url} answered with status {status}, "{self.quoted(detail)}".'
        if status == 401:
            return RunError(f"{said} {'Check' if self._key else 'Set'} the key in TARE_API_KEY.")
        if status == 500 and is_trial:
            return Refused(f"{said} Check the server's log.")
        if status in _TRANSIENT:
            return RunError(
                f"{said} It was tried {RETRIES + 1} times. Check the server, or lower "
                f"--concurrency. {_RESUMES}"
            )
        if 300 <= status < 400:
            return Redirected(f"{said} tare follows no redirect, so give the final address.")
        if status == 403:
            return Refused(f"{said} Check the key in TARE_API_KEY.")
        if status in (200, 404, 405, 501):
            return Refused(f"{said} Check --model and the address, which usually ends in /v1.")
        return Refused(f"{said} Check --model and --tokenizer, or try fewer --shots.")


def _read_within(seconds: float, response: urllib3.BaseHTTPResponse) -> bytes:
    """urllib3's time-out applies to each read, so a reply that trickles in would never end."""
    deadline, data = time.monotonic() + seconds, bytearray()
    while chunk := response.read1(1 << 16):
        data += chunk
        if time.monotonic() > deadline or len(data) > _LONGEST_REPLY:
            response.close()
            raise TimeoutError
    response.release_conn()
    return bytes(data)


def _key_for(url: str) -> str:
    """Anyone on the way can read plain http, so the user must allow that for other machines."""
    key = os.environ.get("TARE_API_KEY", "").strip()
    if not (key.isascii() and key.isprintable()):
        raise RunError("TARE_API_KEY holds a character that no key can have. Set it again.")
    try:
        address = urllib3.util.parse_url(url)  # the parser that also decides where requests go
    except LocationParseError:
        raise RunError(f"--endpoint {url} has no valid host name. Check the address.") from None
    host = str(address.host).strip("[]")
    trusted = os.environ.get("TARE_TRUSTED_HOSTS", "").lower().replace(",", " ").split()
    if key and not (address.scheme == "https" or _is_this_machine(host) or host in trusted):
        raise RunError(
            f"--endpoint {url} uses plain http, so TARE_API_KEY would reach {host} unencrypted. "
            "Use https, or unset the key if the server needs none. If you trust the network, set "
            f"TARE_TRUSTED_HOSTS={host}."
        )
    return key


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified  # servers print 0.0.0.0 as their address


def _completion_seconds() -> float:
    given = os.environ.get("TARE_TIMEOUT") or _COMPLETION_SECONDS
    try:
        if 0 < float(given) <= 86_400:
            return float(given)
    except ValueError:
        pass
    raise RunError(f"TARE_TIMEOUT must be a number of seconds, up to a day, not {given!r}.")
