"""Which scans and masks each session contributes."""

import os
from pathlib import Path

from bidsapp.datasets.atlases import find_atlas
from bidsapp.datasets.contrasts import find_t2w
from bidsapp.datasets.diffusion import has_diffusion
from bidsapp.datasets.index import Participant
from bidsapp.datasets.outlines import find_lesion
from bidsapp.datasets.species import is_rodent
from bidsapp.errors import MissingInputError, UsageError
from bidsapp.workflows.contract import Case, Visit
from bidsapp.workflows.swelling import SCORE, SwellingOptions

# In order of preference for the masks' grid.
CONTRASTS = ("T2w", "T1w")
USER_MASKS = {"brain_mask": {"desc": "brain"}, "ventricles_mask": {"label": "ventricles"}}


def has_inputs(participant: Participant) -> bool:
    return any(participant.find(session, *CONTRASTS) for session in participant.sessions)


def fits(participant: Participant) -> bool:
    """Anatomical scans that come with signs of a stroke study belong to it, unless they are scored."""
    rows = [participant.row, *participant.session_rows.values()]
    is_scored = any(name.startswith(SCORE) for row in rows for name in row.cells)
    is_outlined = any(find_lesion(participant, session) for session in participant.sessions)
    is_stroke = has_diffusion(participant) or is_outlined or is_rodent(participant)
    return has_inputs(participant) and (is_scored or not is_stroke)


def definitions(options: SwellingOptions) -> dict[str, str]:
    if options.segmenter == "fast" and not Path(os.environ.get("FSLDIR") or os.devnull, "bin", "fast").is_file():
        raise UsageError(
            "--segmenter fast needs FSL, which is not installed ($FSLDIR/bin/fast); the default needs none"
        )
    return {"atlas": find_atlas(options.atlas).fingerprint, "segmenter": options.segmenter}


def select(participant: Participant, options: SwellingOptions) -> list[Case]:
    """Each session stands alone."""
    sessions = [session for session in participant.sessions if participant.find(session, *CONTRASTS)]
    if not sessions:
        raise MissingInputError(f"{participant.id} has no *_T1w.nii[.gz] or *_T2w.nii[.gz]")
    return [Case([_visit(participant, session)]) for session in sessions]


def _visit(participant: Participant, session: str | None) -> Visit:
    candidates = {"T2w": find_t2w(participant, session), "T1w": participant.find(session, "T1w")}
    for role, entities in USER_MASKS.items():
        candidates[role] = participant.find(session, "mask", origins=["given"], **entities)
    scans = {role: found[0] for role, found in candidates.items() if found}
    missing = [contrast for contrast in CONTRASTS if contrast not in scans]
    return Visit(participant.stem(session), session, scans, {"age_years": participant.age_years(session)}, missing)
