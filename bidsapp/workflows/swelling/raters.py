"""Which `bv_score_*` columns hold a rater's score. Their median is the training label, so none is guessed."""

import re
from collections.abc import Sequence

from bidsapp.datasets.tables import Row
from bidsapp.errors import DataError
from bidsapp.workflows.swelling import SCORE

PREFIX = f"{SCORE}_"
ROLE = "rater|reader|grader|scorer|observer|reviewer|expert|(neuro)?radiologist|doctor|dr"
# After the prefix: 1, b, r2, reader_3 or rater_banda.
MARKED_RATER = re.compile(rf"(({ROLE}|r|rad|obs)_?)?\d{{1,3}}|(({ROLE})_?)?[a-z]|({ROLE})_\w+")
PERSONAL_NAME = re.compile(r"[^\W\d]+")
# Computed from the raters' scores, so they add nothing.
SUMMARIES = {"median", "mean", "average", "avg", "sd", "std"}
# These say when or how a score was made, or what else the column holds. They do not say by whom.
OTHER_MEANING = re.compile(
    r"follow(up)?|fu|baseline|initial|admission|discharge|acute|early|late|later|last|first|second|third"
    r"|pre|post|before|after|previous|prior|next|old|new|repeat|retest|rescan|reread|revised|original|orig"
    r"|(hour|day|week|month|year|visit|session|scan|time)s?|date|timepoint|autopsy|outcome|recovery"
    r"|consensus|final|adjudicated|agreed|majority|combined|overall|total|sum|min|max|mode|range|worst|best"
    r"|change|delta|diff(erence)?|round(ed)?|binary|severe|category|group|count|confidence|quality|notes?|comments?"
    r"|pred(icted|iction)?|auto(matic|mated)?|model|ai|ct|mri|left|right"
)


def find_raters(rows: Sequence[Row]) -> list[str]:
    """Return the raters' columns among those that hold a value, and raise for one that may be something else.

    A column is a rater's if its name says so. Where none does, they may all be named after people instead.
    """
    places = {name: row.place for row in rows for name in row.cells if row.text(name) is not None}
    columns = sorted(name for name in places if name.startswith(PREFIX))
    candidates = [name for name in columns if not is_summary(name)]
    raters = [name for name in candidates if _matches(MARKED_RATER, name)]
    if not raters:
        raters = [name for name in candidates if _matches(PERSONAL_NAME, name)]
        # One such column would replace the score, and is as likely to be another kind of score as a person's.
        if len(raters) == 1 and SCORE in places:
            raters = []
    has_label = raters or SCORE in places
    doubtful = [name for name in (candidates if has_label else columns) if name not in raters]
    if doubtful:
        raise DataError(
            f"{places[doubtful[0]]}: cannot tell whether {' or '.join(doubtful)} holds one rater's score of this "
            f"scan. If so, name it like {PREFIX}1 or {PREFIX}rater_NAME; name the score to train on {SCORE}; "
            f"give anything else a name that does not start with {PREFIX}"
        )
    return raters


def is_summary(column: str) -> bool:
    """Return whether a column is the raters' mean, median or spread."""
    return column.startswith(PREFIX) and not SUMMARIES.isdisjoint(_words(column))


def _matches(pattern: re.Pattern[str], column: str) -> bool:
    has_other_meaning = any(OTHER_MEANING.fullmatch(word) for word in _words(column))
    return not has_other_meaning and bool(pattern.fullmatch(column.removeprefix(PREFIX)))


def _words(column: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", column.removeprefix(PREFIX))
