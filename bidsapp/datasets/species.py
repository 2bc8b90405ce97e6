"""Whether a participant is a rodent, which decides between the two stroke workflows."""

import math
import re

from bidsapp.datasets.contrasts import MAX_CLINICAL_FIELD_T
from bidsapp.datasets.index import Participant, Scan
from bidsapp.datasets.sidecars import Sidecar
from bidsapp.errors import BrainriskError

RODENT = re.compile(r"\b(mus|mouse|mice|murine|rattus|rats?|rodent|gerbil|meriones|hamster|mesocricetus)\b")
DSC_SUFFIXES = {"dsc", "pwi", "perf", "tmax", "mtt", "ttp"}


def is_rodent(participant: Participant) -> bool:
    """By the `species` column. Without one, high-field ASL and no DSC is the mark of a preclinical study."""
    species = participant.row.text("species")
    if species is not None:
        return bool(RODENT.search(species.lower().replace("_", " ")))
    if {scan.suffix.lower() for scan in participant.scans} & DSC_SUFFIXES:
        return False
    return any(scan.suffix == "asl" and not _is_from_clinical_scanner(scan) for scan in participant.scans)


def _is_from_clinical_scanner(scan: Scan) -> bool:
    try:
        return (Sidecar(scan).number("MagneticFieldStrength", 0, 30) or math.inf) <= MAX_CLINICAL_FIELD_T
    except BrainriskError:  # the workflow that reads the sidecar reports it
        return False
