"""Which of a participant's files are the acute scans, and which the outcome."""

from collections.abc import Sequence
from contextlib import suppress

from bidsapp.datasets.contrasts import find_t2w
from bidsapp.datasets.diffusion import diffusion_facts, diffusion_sessions, find_diffusion, has_weighting
from bidsapp.datasets.index import Participant, Scan
from bidsapp.datasets.outlines import (
    OUTLINE,
    SCAN,
    find_given_mask,
    find_lesion,
    follow_up_scans,
    has_chronic_name,
)
from bidsapp.datasets.perfusion import DSC, find_perfusion, has_perfusion, perfusion_facts
from bidsapp.datasets.species import is_rodent
from bidsapp.datasets.stroke_atlas import read_regions
from bidsapp.datasets.times import minutes_in_order
from bidsapp.errors import DataError, MissingInputError
from bidsapp.workflows.contract import Case, Visit
from bidsapp.workflows.stroke import WORKFLOW, StrokeOptions

Session = str | None


def has_inputs(participant: Participant) -> bool:
    return bool(diffusion_sessions(participant))


def fits(participant: Participant) -> bool:
    return has_inputs(participant) and not is_rodent(participant)


def definitions(options: StrokeOptions) -> dict[str, str]:
    if options.regions:  # a bad file stops the run at once, not each participant in turn
        read_regions(options.regions)
    return {}


def select(participant: Participant, options: StrokeOptions) -> list[Case]:
    return [_case(participant, session, options) for session in _acute_sessions(participant, options)]


def _case(participant: Participant, acute: Session, options: StrokeOptions) -> Case:
    visit = _acute_visit(participant, acute)
    outlines = _other_outlines(participant, acute)
    obstacles = {
        outline.path: obstacle
        for outline in outlines
        if (obstacle := _obstacle(participant, outline, acute, options))
    }
    if final := find_given_mask(participant, acute, label="final"):
        reasons = {outline.path: f"{final.path.name} is used instead" for outline in outlines}
        return Case([visit], [Visit(visit.stem, acute, {OUTLINE: final})], reasons)
    later = [outline.session for outline in outlines if outline.path not in obstacles]
    follow_ups = [
        Visit(participant.stem(session), session, follow_up_scans(participant, session))
        for session in _in_order(participant, later, "the outcome", "--outcome-session")[-1:]
    ]
    reasons = {outline.path: "a later outline is the final infarct" for outline in outlines}
    return Case([visit], follow_ups, reasons | obstacles)


def _acute_visit(participant: Participant, session: Session) -> Visit:
    diffusion, perfusion = find_diffusion(participant, session), find_perfusion(participant, session)
    if not diffusion:
        raise MissingInputError(f"{participant.stem(session)}: no diffusion-weighted image, only unweighted ones")
    corrected_core = find_given_mask(participant, session, label="core")
    outlined = {OUTLINE: corrected_core} if corrected_core else follow_up_scans(participant, session)
    others: dict[str, Scan | None] = {
        "t2": None if "dwi" in diffusion else _find_t2(participant, session),
        "brain_mask": find_given_mask(participant, session, desc="brain"),
        "tissue_mask": find_given_mask(participant, session, label="tissue"),
        "white_matter_mask": find_given_mask(participant, session, label="nawm"),
        "core_outline": outlined.get(OUTLINE),
        "core_drawn_on": outlined.get(SCAN) if outlined.get(SCAN) not in diffusion.values() else None,
        "hypoperfusion_outline": find_given_mask(participant, session, label="hypoperfusion"),
        "aif_mask": find_given_mask(participant, session, label="aif") if DSC in perfusion else None,
    }
    return Visit(
        participant.stem(session),
        session,
        diffusion | perfusion | {role: scan for role, scan in others.items() if scan},
        diffusion_facts(diffusion) | perfusion_facts(perfusion),
        missing=[] if perfusion else ["a DSC series or perfusion maps"],
    )


def _find_t2(participant: Participant, session: Session) -> Scan | None:
    """A T2w, or else a FLAIR. The core needs neither, so a proton-density scan is only passed over."""
    with suppress(DataError):
        if scans := find_t2w(participant, session):
            return scans[0]
    return next(iter(participant.find(session, "FLAIR")), None)


def _acute_sessions(participant: Participant, options: StrokeOptions) -> list[Session]:
    """The earliest; or, where nothing orders them and no outcome depends on the choice, each on its own."""
    sessions = diffusion_sessions(participant)
    if options.acute_session is not None:
        named = options.acute_session.removeprefix("ses-")
        if named not in sessions:
            raise MissingInputError(f"{participant.id}: no DWI in ses-{named}, which --acute-session names")
        if options.outcome_session is not None and options.outcome_session.removeprefix("ses-") == named:
            raise DataError(f"{participant.id}: ses-{named} cannot be both the acute and the outcome session")
        return [named]
    if options.outcome_session is not None:
        sessions = [each for each in sessions if each != options.outcome_session.removeprefix("ses-")]
    if not sessions:
        raise MissingInputError(f"{participant.id}: no acute session with {WORKFLOW.needs}")
    sessions = [each for each in sessions if has_weighting(participant, each)] or sessions
    candidates = [each for each in sessions if has_perfusion(participant, each)] or sessions
    has_outcome = any(
        _obstacle(participant, outline, acute, options) is None
        for acute in candidates
        for outline in _other_outlines(participant, acute)
    )
    if len(candidates) > 1 and not has_outcome and _by_time(participant, candidates) is None:
        return candidates
    return _in_order(participant, candidates, "acute", "--acute-session")[:1]


def _other_outlines(participant: Participant, acute: Session) -> list[Scan]:
    """The lesion outline of each other session that has one."""
    outlines = (find_lesion(participant, session) for session in participant.sessions if session != acute)
    return [outline for outline in outlines if outline]


def _obstacle(participant: Participant, outline: Scan, acute: Session, options: StrokeOptions) -> str | None:
    """Why another session's outline cannot be the final infarct; None if it can."""
    session = outline.session
    if options.outcome_session is not None:
        is_named = session == options.outcome_session.removeprefix("ses-")
        return None if is_named else "--outcome-session names another session"
    if session is None:
        return "its name lacks the session"
    if has_chronic_name(outline) and not has_perfusion(participant, acute):
        return "it is named as ARC's chronic lesions are; if it is a final infarct, give --outcome-session"
    if _by_time(participant, [acute, session]) == [session, acute]:
        return "it is from before the acute session"
    return None


def _in_order(participant: Participant, sessions: Sequence[Session], role: str, flag: str) -> list[Session]:
    ordered = list(sessions) if len(sessions) < 2 else _by_time(participant, sessions)
    if ordered is None:
        names = ", ".join(f"ses-{session}" for session in sessions)
        raise DataError(
            f"{participant.id}: any of {names} could be {role}; give {flag}, "
            f"or acq_time or minutes_after_onset in {participant.id}_sessions.tsv"
        )
    return ordered


def _by_time(participant: Participant, sessions: Sequence[Session]) -> list[Session] | None:
    minutes = minutes_in_order({session: participant.cells(session) for session in sessions})
    return None if minutes is None else list(minutes)
