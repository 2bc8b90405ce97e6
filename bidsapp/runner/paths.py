"""Taking this machine's folders out of text that is stored. Results are shared, and a path may name a person."""

import re
from collections.abc import Iterable
from pathlib import Path

# The folders of an absolute path that starts a word.
FOLDERS = re.compile(r"""(?<![^\s("'])/(?:[^\s/]+/)+""")


def without_folders(text: str, roots: Iterable[Path]) -> str:
    """The text with each path from one of `roots` on, and any other absolute path as its last name.

    A root itself becomes its last name.
    """
    for root in sorted(roots, key=lambda path: len(path.parts), reverse=True):
        start = rf"""(?<![^\s("']){re.escape(str(root))}"""
        text = re.sub(f"{start}/", "", text)
        text = re.sub(rf"{start}(?![\w-])", lambda match: Path(match[0]).name, text)
    return FOLDERS.sub("", text)
