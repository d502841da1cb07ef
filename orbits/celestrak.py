"""Downloads from CelesTrak within its usage policy: once per update, one request at a time, no retries."""

import hashlib
import time
import uuid
from importlib.metadata import version
from pathlib import Path

import requests
from platformdirs import user_cache_path

from radioloom.errors import InputError, RadioloomError
from radioloom.orbits.elements import parse_elements

FRESH_S = 2 * 3600
"""CelesTrak renews its data every two hours."""
PAUSE_AFTER_REFUSAL_S = 15 * 60
_OLDEST_CONFIRMED_S = 24 * 3600
"""A "not updated" speaks of the address's last download, which may be a colleague's and not our old copy."""
_TIMEOUT_S = 60


def download(query: str | tuple[int, ...], url: str) -> str:
    """The latest elements of a group, or of some catalogue numbers, as OMM CSV.

    CSV is asked for by name: the default format has changed, and TLE replies omit six-digit numbers.
    """
    if isinstance(query, str):
        return _cached(url, "GROUP", query)
    first, *others = (_cached(url, "CATNR", str(number)) for number in dict.fromkeys(query))
    return first + "".join(reply.partition("\n")[2] for reply in others)


def _age_s(path: Path) -> float:
    return time.time() - path.stat().st_mtime if path.exists() else float("inf")


def _save(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{uuid.uuid4().hex}")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


def _cached(url: str, key: str, value: str) -> str:
    label = f"CelesTrak {key}={value}"
    digest = hashlib.sha256(f"{url} {key} {value.lower()}".encode()).hexdigest()[:16]
    saved = user_cache_path("radioloom") / "celestrak" / f"{digest}.csv"
    refusal, confirmed = saved.with_suffix(".refused"), saved.with_suffix(".confirmed")
    if saved.exists() and min(_age_s(saved), _age_s(confirmed)) < FRESH_S:
        return saved.read_text(encoding="utf-8")
    if (wait_s := PAUSE_AFTER_REFUSAL_S - _age_s(refusal)) > 0:
        earlier = refusal.read_text(encoding="utf-8")
        raise RadioloomError(
            f"{earlier} To avoid a block, it is not asked again for {wait_s / 60:.0f} minutes."
        )
    try:
        reply = requests.get(
            url,
            params={key: value, "FORMAT": "CSV"},
            headers={"User-Agent": f"radioloom/{version('radioloom')}"},
            timeout=_TIMEOUT_S,
            allow_redirects=False,
        )
    except requests.RequestException as error:
        raise RadioloomError(
            f"{label}: the download from {url} failed ({type(error).__name__}). "
            "Check the connection, or use a saved file."
        ) from None
    text = "\n".join(reply.content.decode(errors="replace").strip().splitlines()) + "\n"
    if "GP data has not updated" in text and _age_s(saved) < _OLDEST_CONFIRMED_S:
        confirmed.touch()
        return saved.read_text(encoding="utf-8")
    try:
        _check(reply.status_code, text, label)
    except RadioloomError as error:
        _save(refusal, str(error))
        raise
    _save(saved, text)
    return text


def _check(status: int, text: str, label: str) -> None:
    """The body is read at any status, since CelesTrak reports some failures with status 200."""
    if "GP data has not updated" in text:
        raise RadioloomError(
            f"{label}: this address already has the latest data, but not from radioloom. "
            "Use that file, or wait two hours."
        )
    if "No GP data found" in text or text.startswith("Invalid query"):
        raise InputError(f"{label}: no such group or satellite in orbit.")
    if status != 200:
        what = "a redirect, which its policy forbids following" if 300 <= status < 400 else "an error"
        raise RadioloomError(f"{label}: the reply was HTTP {status}, {what}.")
    parse_elements(text, label)
