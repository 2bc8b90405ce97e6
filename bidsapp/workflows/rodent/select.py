"""An animal's time points, in order, and the outline of its final infarct if it has one."""

import math
from dataclasses import replace
from typing import Any

from bidsapp.datasets.asl import find_m0, read_volume_types
from bidsapp.datasets.diffusion import ORIGINS, diffusion_facts, find_diffusion, has_diffusion
from bidsapp.datasets.index import Participant, Scan
from bidsapp.datasets.outlines import find_given_mask, find_lesion, follow_up_scans
from bidsapp.datasets.species import is_rodent
from bidsapp.datasets.times import minutes_in_order
from bidsapp.errors import DataError, MissingInputError
from bidsapp.workflows.contract import Case, Visit
from bidsapp.workflows.rodent import MINUTES, TOLERANCE_MINUTES, RodentOptions

READY_CBF, ASL_RUN = "cbf", "asl"
# Before a run's role, it makes the role of that run's separate M0 scan.
M0_OF = "m0_of_"
USER_MASKS = BRAIN_MASK, VENTRICLES_MASK, LESION_MASK = "brain_mask", "ventricles_mask", "lesion_mask"
GIVEN_TYPES, FINAL_MASK = "tissue_types", "final_mask"

has_inputs = has_diffusion


def fits(participant: Participant) -> bool:
    return has_diffusion(participant) and is_rodent(participant)


def definitions(options: RodentOptions) -> dict[str, str]:
    """ADC and CBF are physical quantities, whatever constants a laboratory needs to measure them."""
    return {}


def select(participant: Participant, options: RodentOptions) -> list[Case]:
    """All time points make one case, since they are aligned to each other."""
    species = participant.row.text("species")
    if species is not None and not is_rodent(participant):
        raise DataError(f"{participant.row.place}: species is {species!r}; this workflow is for rats and mice")
    sessions = sorted(participant.sessions, key=lambda session: _time_order(participant, session))
    visits = [visit for session in sessions if (visit := _visit(participant, session))]
    if not visits:
        raise MissingInputError(f"{participant.id} has no *_dwi.nii[.gz] with its .bval, and no ADC map")
    follow_ups = _follow_ups(participant, _time_order(participant, visits[0].session), options)
    if follow_ups:
        visits = [_with_final_mask(participant, visit) for visit in visits]
    return [Case(visits, follow_ups)]


def _with_final_mask(participant: Participant, visit: Visit) -> Visit:
    """Add the user's own placing of the later outline on this time point, if there is one."""
    mask = find_given_mask(participant, visit.session, label="final")
    return replace(visit, scans={**visit.scans, FINAL_MASK: mask}) if mask else visit


def _follow_ups(participant: Participant, earliest: float, options: RodentOptions) -> list[Visit]:
    """The latest outlined session from the outcome time on, if there is one."""
    times = {session: _time_order(participant, session) for session in participant.sessions}
    late = [s for s, at in times.items() if earliest < at and at >= options.outcome_minutes - TOLERANCE_MINUTES]
    outlined = {session: scans for session in late if (scans := follow_up_scans(participant, session))}
    if not outlined:
        return []
    last = [session for session in outlined if times[session] == max(map(times.__getitem__, outlined))]
    ordered = minutes_in_order({each: participant.cells(each) for each in last}) if len(last) > 1 else last
    if ordered is None:
        raise DataError(
            f"{participant.id}: sessions {' and '.join(map(str, last))} have a lesion outline, and it is not "
            f"known which is later; give each its {MINUTES} or acq_time"
        )
    *_, session = ordered
    return [
        Visit(participant.stem(session), session, outlined[session], {MINUTES: _minutes(participant, session)})
    ]


def _minutes(participant: Participant, session: str | None) -> float | None:
    return participant.row_with(MINUTES, session).number(MINUTES)


def _time_order(participant: Participant, session: str | None) -> float:
    """A session without a time, such as the next day's T2w, comes last."""
    minutes = _minutes(participant, session)
    return math.inf if minutes is None else minutes


def _visit(participant: Participant, session: str | None) -> Visit | None:
    scans = find_diffusion(participant, session)
    if not scans.keys() & {"dwi", "adc"}:
        return None
    perfusion = _perfusion_scans(participant, session)
    facts: dict[str, Any] = {MINUTES: _minutes(participant, session), **diffusion_facts(scans)}
    facts["species"] = participant.row.text("species")
    runs = {role: scan for role, scan in perfusion.items() if role != READY_CBF}
    for role, scan in runs.items():
        types = read_volume_types(scan)
        facts[role] = {"types": types, "sidecar": _labelling_values(scan)}
        if m0 := find_m0(participant, scan, types):
            perfusion[M0_OF + role] = m0
    segmentations = participant.find(session, "dseg", origins=["given"])
    masks = {
        BRAIN_MASK: find_given_mask(participant, session, desc="brain"),
        VENTRICLES_MASK: find_given_mask(participant, session, label="ventricles"),
        LESION_MASK: _given_core(participant, session),
        GIVEN_TYPES: next((scan for scan in segmentations if "_seg-isodata_" in scan.name), None),
    }
    scans |= perfusion | {role: scan for role, scan in masks.items() if scan}
    missing = ["ASL or a CBF map"] * (not perfusion) + [MINUTES] * (facts[MINUTES] is None)
    return Visit(participant.stem(session), session, scans, facts, missing)


def _given_core(participant: Participant, session: str | None) -> Scan | None:
    """A lesion that was outlined on an anatomical scan is an outcome, and no core."""
    lesion = find_lesion(participant, session)
    is_core = lesion and lesion.origin == "given" and lesion.path.parent.name != "anat"
    return find_given_mask(participant, session, label="core") or (lesion if is_core else None)


def _perfusion_scans(participant: Participant, session: str | None) -> dict[str, Scan]:
    """A map from --derivatives alone; else every ASL run, and any other ready map to fall back on."""
    maps = participant.find(session, "cbf", origins=ORIGINS)
    ready = {READY_CBF: maps[0]} if maps else {}
    if maps and maps[0].origin == "given":
        return ready
    runs = sorted(participant.find(session, "asl"), key=lambda scan: scan.name)
    return {f"{ASL_RUN}_{number}": scan for number, scan in enumerate(runs, 1)} | ready


def _labelling_values(scan: Scan) -> dict[str, Any]:
    """What CBF depends on, and nothing that could identify anyone."""
    words = ("label", "t1", "partition", "fieldstrength", "suppression", "slice", "acquisitiontype")
    return {key: value for key, value in scan.metadata().items() if any(word in key.lower() for word in words)}
