"""Each time point's ADC, CBF, tissue types and volumes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cache, partial
from operator import call

from bidsapp.errors import BrainriskError, naming
from bidsapp.fate.names import ADC, BRAIN
from bidsapp.fate.side import lesion_side
from bidsapp.imaging.image import Image
from bidsapp.imaging.midline import Midline
from bidsapp.imaging.rodent_scale import header_scale, volume_mm3
from bidsapp.workflows.contract import Case, Context, Finding, Result, Value, Visit
from bidsapp.workflows.rodent import (
    CBF,
    MINUTES,
    MISMATCH,
    NORMAL,
    TERRITORY,
    TISSUE_TYPES,
    TYPE_NAMES,
    UNWEIGHTED,
    RodentOptions,
)
from bidsapp.workflows.rodent.checks import check_tissue, doubts
from bidsapp.workflows.rodent.head import Head
from bidsapp.workflows.rodent.occlusion import find_occluded_side
from bidsapp.workflows.rodent.perfusion import Perfusion, read_perfusion
from bidsapp.workflows.rodent.select import BRAIN_MASK
from bidsapp.workflows.rodent.time_point import TimePoint, read_time_point
from bidsapp.workflows.rodent.tissue import TissueTypes

Reader = Callable[[], Perfusion]


def extract(case: Case, context: Context[RodentOptions]) -> list[Result]:
    """Read all time points, find the occluded side from them together, and measure each against the other side.

    One bad time point does not cost the animal its others.
    """
    read = _read_all(case.visits, context)
    points = [point for visit in case.visits if isinstance(point := read[visit.stem], TimePoint)]
    occluded = find_occluded_side(points)
    results = {stem: each for stem, each in read.items() if isinstance(each, Result)}
    results |= {result.stem: result for result in context.map(partial(_measure, occluded=occluded), points)}
    return [results[visit.stem] for visit in case.visits]


def _read_all(visits: Sequence[Visit], context: Context[RodentOptions]) -> dict[str, TimePoint | Result]:
    """By stem, each time point or its failure.

    The reference for alignment is the first that can be read, and one with a user's brain mask if possible.
    """
    waiting = sorted(visits, key=lambda visit: BRAIN_MASK not in visit.scans)
    readers = {visit.stem: cache(partial(read_perfusion, visit, context.options)) for visit in waiting}
    attempt = partial(_attempt, context.options, readers)
    read, reference = {}, None
    while waiting and reference is None:
        visit = waiting.pop(0)
        # Unpacking long ASL series is the one job that need not wait for the reference.
        jobs = [partial(attempt, None, visit), *(partial(_read_ahead, readers[each.stem]) for each in waiting)]
        point, *_ = context.map(call, jobs)
        read[visit.stem] = point
        reference = point.head if isinstance(point, TimePoint) else None
    others = context.map(partial(attempt, reference), waiting)
    return read | {visit.stem: point for visit, point in zip(waiting, others, strict=True)}


def _read_ahead(reader: Reader) -> None:
    """A fault is met again, and reported, when its time point is read."""
    with suppress(BrainriskError):
        reader()


def _attempt(
    options: RodentOptions, readers: Mapping[str, Reader], reference: Head | None, visit: Visit
) -> TimePoint | Result:
    try:
        return read_time_point(visit, readers[visit.stem], reference, options)
    except BrainriskError as error:
        return _failure(visit, error)


def _failure(visit: Visit, error: BrainriskError) -> Result:
    return Result(
        visit.stem, visit.session, {MINUTES: visit.facts[MINUTES]}, findings=[Finding("fail", str(error))]
    )


def _measure(point: TimePoint, occluded: str) -> Result:
    visit, head, brain, flow = point.visit, point.head, point.brain, point.flow
    types = point.tissue_types(occluded)
    try:
        with naming(next(iter(visit.scans.values())).path):
            check_tissue(types, flow.cbf, brain, head.midline, occluded)
    except BrainriskError as error:
        return _failure(visit, error)
    side = lesion_side(brain.with_data(types.labels.data > NORMAL), head.midline)
    images = {
        BRAIN: brain,
        ADC: point.diffusion.adc,
        UNWEIGHTED: point.diffusion.b0,
        CBF: flow.cbf,
        TISSUE_TYPES: types.labels,
        TERRITORY: _territory(types.labels, head.midline, occluded if side == "none" else side),
    }
    metrics: dict[str, Value] = {
        "mask_source": _mask_source(point),
        "side": side,
        MINUTES: visit.facts[MINUTES],
        "noise_ratio": point.noise_ratio,
        **_tissue_metrics(types),
        **_geometry(brain, point.grid),
        **flow.constants,
    }
    findings = [Finding("pass", note) for note in point.notes]
    findings += [*head.findings, *flow.findings, *doubts(metrics, visit.facts["species"], occluded)]
    on_grid = {name: point.grid.with_data(image.data) for name, image in images.items() if image}
    details = {
        "from_reference": None if head.from_reference is None else head.from_reference.tolist(),
        "midline": asdict(head.midline),
        "roles": list(visit.scans),
        "is_aligned": head.is_aligned,
        "is_decay_undone": flow.is_decay_undone,
    }
    return Result(visit.stem, visit.session, metrics, on_grid, findings, details)


def _mask_source(point: TimePoint) -> str:
    """A user's brain mask may have come from another time point."""
    roles = dict.fromkeys([BRAIN_MASK, *point.drawn] if point.head.is_drawn else point.drawn)
    return ", ".join(role.removesuffix("_mask").replace("_", " ") for role in roles) or "automatic"


def _territory(labels: Image, midline: Midline, side: str) -> Image:
    """As in the paper, the affected hemisphere; with whatever of the lesion swelling has pushed across."""
    tissue = labels.with_data(labels.data > 0)
    if side not in ("left", "right"):
        return tissue
    return labels.with_data(midline.hemisphere(tissue, side).data | (labels.data > NORMAL))


def _tissue_metrics(types: TissueTypes) -> dict[str, Value]:
    labels = types.labels
    is_mismatch_known = "cbf" in types.healthy or (labels.data == MISMATCH).any()
    kinds = {label: name for label, name in TYPE_NAMES.items() if is_mismatch_known or label != MISMATCH}
    return {
        **{f"{name}_mm3": volume_mm3(labels.with_data(labels.data == label)) for label, name in kinds.items()},
        **{f"healthy_{name}": value for name, value in types.healthy.items()},
        "clusters": types.clusters,
    }


def _geometry(brain: Image, grid: Image) -> dict[str, Value]:
    return {
        "brain_mm3": volume_mm3(brain),
        "header_scale": header_scale(grid),
        "slice_thickness_mm": float(brain.spacing_mm[brain.slice_axis]),
        "pixel_mm": float(brain.spacing_mm.min()),
    }
