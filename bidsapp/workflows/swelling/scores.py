"""The cohort as a table: biomarkers beside the radiologists' scores, or beside a yes-or-no outcome."""

import statistics
from collections.abc import Mapping, Sequence

import pandas as pd

from bidsapp.datasets.index import Participant
from bidsapp.datasets.tables import NO, YES, Row
from bidsapp.datasets.times import minutes_in_order
from bidsapp.errors import DataError
from bidsapp.learning.validation import SPLIT
from bidsapp.workflows.contract import Cohort, Member
from bidsapp.workflows.swelling import SCORE, WORKFLOW
from bidsapp.workflows.swelling.raters import PREFIX, find_raters, is_summary
from bidsapp.workflows.swelling.settings import GRADES, Outcome

MAX_LISTED = 6


def labelled_cases(cohort: Cohort, outcome: Outcome) -> tuple[pd.DataFrame, dict[str, str]]:
    """One row for each session with a known outcome, indexed by stem, and the reason for each of the others."""
    column, rows, left_out = outcome.outcome_column, {}, {}
    if column:
        _check_binary(cohort, column)
    raters = [] if column else find_raters(table_rows(cohort))
    for member in cohort.members:
        participant = member.participant
        for result in member.results:
            session = result.session
            labels = _flag(member, session, column) if column else _scores(participant, session, raters)
            if isinstance(labels, str):
                left_out[result.stem] = labels
                continue
            rows[result.stem] = {
                "participant_id": participant.id,
                "session_id": session and f"ses-{session}",
                SPLIT: participant.cells(session).get(SPLIT),
                **{name: result.metrics.get(name) for name in WORKFLOW.columns},
                **labels,
            }
    labelled = sorted({outcome_key(outcome), *(name for row in rows.values() for name in row if name in raters)})
    numbers = [*labelled, *WORKFLOW.columns]
    columns = ["participant_id", "session_id", SPLIT, *numbers]
    table = pd.DataFrame(list(rows.values()), list(rows), columns, dtype=object)
    return table.astype(dict.fromkeys(numbers, float)), left_out


def outcome_key(outcome: Outcome) -> str:
    """The cases' column that the outcome is read from. A user's own name could be that of a biomarker."""
    return "observed" if outcome.outcome_column else SCORE


def has_outcome(cases: pd.DataFrame, outcome: Outcome) -> "pd.Series[bool]":
    lowest = 1 if outcome.severe_score is None else outcome.severe_score
    return cases[outcome_key(outcome)] >= lowest


def rater_columns(cases: pd.DataFrame) -> list[str]:
    return [name for name in cases.columns if name.startswith(PREFIX)]


def label_notes(cohort: Cohort, cases: pd.DataFrame) -> list[str]:
    """Say which raters' columns made the score, and which columns like them did not."""
    if SCORE not in cases:
        return []
    notes = []
    if raters := rater_columns(cases):
        notes.append(f"Where raters scored a scan, its score is the median of {', '.join(raters)}")
    if summaries := sorted({name for row in table_rows(cohort) for name in row.cells if is_summary(name)}):
        notes.append(f"Not used, since a summary is no rater: {', '.join(summaries)}")
    return notes


def table_rows(cohort: Cohort) -> list[Row]:
    participants = [member.participant for member in cohort.members]
    return [row for each in participants for row in (each.row, *each.session_rows.values())]


def _row_scores(row: Row, raters: Sequence[str]) -> dict[str, float]:
    """Each rater's score with their median, or else the one score."""
    names = [SCORE, *raters]
    known = {name: score for name in names if (score := row.number(name, GRADES[0], GRADES[-1])) is not None}
    ratings = [score for name, score in known.items() if name != SCORE]
    return known | ({SCORE: statistics.median(ratings)} if ratings else {})


def _scores(participant: Participant, session: str | None, raters: Sequence[str]) -> Mapping[str, float] | str:
    own = _row_scores(participant.session_row(session), raters)
    shared = _row_scores(participant.row, raters)
    if own:
        return own
    if not shared:
        return f"no {SCORE}"
    if len(_scanned_sessions(participant)) > 1:
        return f"several sessions but one {SCORE}; give each its own in {participant.id}_sessions.tsv"
    return shared


def _flag(member: Member, session: str | None, column: str) -> Mapping[str, float] | str:
    """A child's outcome belongs to the first scan: only survivors have a later one, so it would give that away."""
    participant = member.participant
    own, shared = participant.session_row(session).flag(column), participant.row.flag(column)
    if own is not None:
        return {"observed": own}
    if shared is None:
        return f"no {column}"
    if len(sessions := _scanned_sessions(participant)) > 1:
        order = minutes_in_order({each: participant.cells(each) for each in sessions})
        if order is None:
            return f"several sessions but one {column}; give each its acq_time in {participant.id}_sessions.tsv"
        if session != next(iter(order)):
            return f"a later scan; {column} is predicted from the first"
    return {"observed": shared}


def _scanned_sessions(participant: Participant) -> list[str | None]:
    return [session for session in participant.sessions if participant.find(session, "T1w", "T2w")]


def _check_binary(cohort: Cohort, column: str) -> None:
    """With the whole column in view, since a 1 beside a 2 need not mean yes."""
    cells = [(row.place, text) for row in table_rows(cohort) if (text := row.text(column)) is not None]
    if places := [place for place, text in cells if text.lower() not in YES | NO]:
        values = _listed([repr(text) for text in sorted({text for _, text in cells})])
        raise DataError(
            f"{places[0]}: {column} must be 1 or 0, yes or no, true or false, but the column holds {values}"
        )


def _listed(texts: Sequence[str]) -> str:
    return ", ".join(texts[:MAX_LISTED]) + (f" and {len(texts) - MAX_LISTED} more" * (len(texts) > MAX_LISTED))
