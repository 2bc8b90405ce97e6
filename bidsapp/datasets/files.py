"""Whole files: written so that readers never see half of one, and read as text or JSON with a clear error."""

import glob
import json
import logging
import shutil
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from bidsapp.errors import DataError, MissingInputError

# Tried in this order on text without a byte-order mark. Excel and Notepad mark their UTF-16.
UNMARKED_ENCODINGS = ["utf-8", "windows-1252"]

# It warns about an empty or binary file without naming it. Whoever parses the text does name it.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


def write_bytes(path: Path, content: bytes) -> None:
    """Write beside the target, then rename. What a killed writer of this file left goes too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        with suppress(OSError):  # the file is new, or its file system has no permissions
            shutil.copymode(path, partial)
        with suppress(FileNotFoundError):  # a simultaneous writer finished first, and cleared up
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    for left_over in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        left_over.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Clear up after a killed writer. The caller must be the folder's only writer."""
    for partial in folder.rglob(".*.partial"):
        partial.unlink()


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise MissingInputError(f"{path}: cannot be read ({error.strerror})") from error


def decode(content: bytes) -> tuple[str, str]:
    """Return the text without its byte-order mark, and its encoding."""
    # Detectors that go by the frequency of letters misread the accents in a short table.
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(content, user_encodings=UNMARKED_ENCODINGS)
    return decoded.unicode_markup or "", decoded.original_encoding or "utf-8"


def read_text(path: Path) -> str:
    """Read a file that people edit, in any of the encodings that their programs save."""
    text, _ = decode(read_bytes(path))
    return text


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except ValueError as error:
        raise DataError(f"{path}: malformed JSON ({error})") from error
    if not isinstance(content, dict):
        raise DataError(f"{path}: expected a JSON object, found a {type(content).__name__}")
    return content
