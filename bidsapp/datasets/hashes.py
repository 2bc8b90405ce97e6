"""The hash by which a file is recognised."""

import hashlib
from pathlib import Path


def hash_file(path: Path) -> str:
    """The SHA-256 of its bytes, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
