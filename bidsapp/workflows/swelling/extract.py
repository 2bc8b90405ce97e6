"""Section 3 of the paper: from a session's scans to masks and biomarkers."""

import numpy as np

from bidsapp.datasets.atlas_heads import load_heads, reference_head
from bidsapp.datasets.atlases import find_atlas
from bidsapp.datasets.index import Scan
from bidsapp.datasets.nifti import read_image, read_mask
from bidsapp.errors import DataError, naming
from bidsapp.imaging.cerebrum import find_regions
from bidsapp.imaging.grids import resample, resample_mask
from bidsapp.imaging.image import Image
from bidsapp.workflows.contract import Case, Context, Finding, Result, Visit
from bidsapp.workflows.found import Found
from bidsapp.workflows.swelling import BRAIN, CORRECTED, SwellingOptions, checks
from bidsapp.workflows.swelling.anatomy import Anatomy, find_anatomy
from bidsapp.workflows.swelling.artefacts import check_artefacts, mend_slices
from bidsapp.workflows.swelling.biomarkers import CorrectedScan, VentricleSearch, measure, tissue_contrast
from bidsapp.workflows.swelling.select import CONTRASTS, USER_MASKS

# More than any scanner's field of view. Work on a millimetre grid grows with its cube.
MAX_SPAN_MM = 700
# Grey and white matter swap their contrast during the first year, later after a premature birth.
MYELINATED_YEARS = 1.5


def extract(case: Case, context: Context[SwellingOptions]) -> list[Result]:
    (visit,) = case.visits
    found = _analyse(visit, context)
    atlas = find_atlas(context.options.atlas)
    given = [role.removesuffix("_mask") for role in USER_MASKS if role in visit.scans]
    metrics = {"mask_source": f"user: {', '.join(given)}" if given else "automatic"}
    details = {"atlas_heads": len(atlas.files), **found.details}
    return [
        Result(
            visit.stem,
            visit.session,
            metrics | ({} if found.failed else found.metrics),
            found.images,
            found.findings,
            details,
        )
    ]


def _analyse(visit: Visit, context: Context[SwellingOptions]) -> Found:
    everything = {name: _read_scan(visit.scans[name]) for name in CONTRASTS if name in visit.scans}
    too_thin = {name: reason for name, scan in everything.items() if (reason := checks.thin_slab(name, scan))}
    scans = {name: scan for name, scan in everything.items() if name not in too_thin}
    if not scans:
        name, scan = next(iter(everything.items()))
        return Found(
            images={CORRECTED[name]: scan}, findings=[Finding("fail", each) for each in too_thin.values()]
        )
    found = Found(findings=[Finding("warn", f"{reason}, so it is not used") for reason in too_thin.values()])
    for name in scans:
        scans[name], faults = mend_slices(name, scans[name])
        found.findings += faults

    heads = list(load_heads(find_atlas(context.options.atlas), context.map).values())
    may_be_infant = (visit.facts["age_years"] or 0) < MYELINATED_YEARS
    with naming(visit.scans[list(scans)[-1]].path):
        anatomy = find_anatomy(scans, heads, context.map, may_be_infant)
    regions = find_regions(anatomy.vote.brain, anatomy.vote.ventricles, reference_head().t1w)
    contrast, grid = next(iter(scans.items()))
    to_standard, build = anatomy.views[contrast].to_standard, anatomy.placement.build
    voted = anatomy.brain(contrast)
    given = {
        role: _given_mask(visit.scans[role], contrast, anatomy, voted)
        for role in USER_MASKS
        if role in visit.scans
    }
    brain = given.get("brain_mask", voted)
    found.images |= {CORRECTED[contrast]: grid, BRAIN: brain}
    found.details |= {"to_standard": to_standard, "skull": build.skull, "is_myelinated": build.is_myelinated}
    found.findings += checks.check_anatomy(anatomy, regions, reference_head())
    if not found.failed and contrast == "T2w":
        found.findings += checks.check_fluid_is_bright(grid, brain, to_standard, build)
    if not found.failed:
        found.findings += [*checks.check_vote(anatomy), *checks.check_mask(grid, brain, voted, contrast)]
    if found.failed:
        return found

    def correct(name: str) -> tuple[CorrectedScan, Found]:
        if name == contrast:
            mask = brain
        else:
            mask = _moved(brain, contrast, name, anatomy) if "brain_mask" in given else anatomy.brain(name)
        view = anatomy.views[name]
        scan = CorrectedScan.of(name, view, mask)
        own = tissue_contrast(scan, regions)
        own.findings += check_artefacts(name, view.scan, mask, view.to_standard)
        to_own = anatomy.between(contrast, name)
        own.images[CORRECTED[name]] = scan.image if name == contrast else resample(scan.image, grid, to_own)
        return scan, own

    corrected = list(context.map(correct, scans))
    for _, own in corrected:
        found = found.plus(own)
    found.details["eyes"] = corrected[0][0].eyes
    if "ventricles_mask" in given:
        search = VentricleSearch.given(given["ventricles_mask"])
    else:
        search = VentricleSearch.voted(anatomy.ventricles(contrast))
    return found.plus(measure(corrected[0][0], search, regions, build.is_myelinated, context))


def _read_scan(scan: Scan) -> Image:
    image = read_image(scan.path)
    if image.data.max() <= max(image.data.min(), 0):
        raise DataError(f"{scan.path}: the image is blank")
    if (span_mm := max(image.shape * image.spacing_mm)) > MAX_SPAN_MM:
        raise DataError(f"{scan.path}: spans {span_mm:.0f} mm, too much for a head; check its voxel size")
    return image.with_data(np.maximum(image.data, 0))


def _given_mask(scan: Scan, contrast: str, anatomy: Anatomy, brain: Image) -> Image:
    """A mask that was drawn on the other scan follows that scan's alignment."""
    mask = read_mask(scan.path)
    drawn_on = next((name for name, view in anatomy.views.items() if mask.shares_grid(view.scan)), contrast)
    placed = _moved(mask, drawn_on, contrast, anatomy)
    if not (placed.data & brain.data).any():
        raise DataError(f"{scan.path}: the mask is empty or does not overlap the brain in the {contrast}")
    return placed


def _moved(mask: Image, source: str, target: str, anatomy: Anatomy) -> Image:
    return resample_mask(mask, anatomy.views[target].scan, anatomy.between(target, source))
