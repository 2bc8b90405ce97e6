"""Section 3 of the paper: from a session's scans to masks and biomarkers."""

from collections.abc import Mapping

import numpy as np

from bidsapp.datasets.atlas_heads import load_heads, reference_head
from bidsapp.datasets.atlases import find_atlas
from bidsapp.datasets.index import Scan
from bidsapp.datasets.nifti import read_image, read_mask
from bidsapp.errors import DataError, naming
from bidsapp.imaging.grids import resample, resample_mask
from bidsapp.imaging.image import Image
from bidsapp.imaging.sulci import find_regions
from bidsapp.workflows.contract import Case, Context, Finding, Result, Visit
from bidsapp.workflows.found import Found
from bidsapp.workflows.swelling import BRAIN, CORRECTED, SwellingOptions, checks
from bidsapp.workflows.swelling.anatomy import Anatomy, find_anatomy
from bidsapp.workflows.swelling.biomarkers import correct, measure, regional_biomarkers
from bidsapp.workflows.swelling.select import CONTRASTS, USER_MASKS

# More than any scanner's field of view. Work on a millimetre grid grows with its cube.
MAX_SPAN_MM = 700


def extract(case: Case, context: Context[SwellingOptions]) -> list[Result]:
    (visit,) = case.visits
    found = _analyse(visit, context)
    atlas = find_atlas(context.options.atlas)
    findings = [*found.findings, *checks.check_age(visit.facts["age_years"], atlas.info)]
    given = [role.removesuffix("_mask") for role in USER_MASKS if role in visit.scans]
    metrics = {"mask_source": f"user: {', '.join(given)}" if given else "automatic"}
    details = {"atlas_heads": len(atlas.files)}
    return [
        Result(
            visit.stem,
            visit.session,
            metrics | ({} if found.failed else found.metrics),
            found.images,
            findings,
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

    heads = list(load_heads(find_atlas(context.options.atlas), context.map).values())
    with naming(visit.scans[list(scans)[-1]].path):
        anatomy = find_anatomy(scans, heads, context.map)
    regions = find_regions(anatomy.vote.brain, anatomy.vote.ventricles, reference_head().t1w)
    contrast, grid = next(iter(scans.items()))
    voted = anatomy.brain(contrast, grid)
    given = {
        role: _given_mask(visit.scans[role], contrast, scans, anatomy)
        for role in USER_MASKS
        if role in visit.scans
    }
    brain = given.get("brain_mask", voted)
    found.images |= {CORRECTED[contrast]: grid, BRAIN: brain}
    found.findings += checks.check_anatomy(scans, anatomy, regions, reference_head())
    if not found.failed:
        found.findings += checks.check_mask(grid, brain, voted, contrast)
    if not found.failed and contrast == "T2w":
        found.findings += checks.check_fluid_is_bright(grid, brain)
    if found.failed:
        return found

    brains = [
        brain
        if name == contrast
        else _moved(brain, contrast, name, scans, anatomy)
        if "brain_mask" in given
        else anatomy.brain(name, scan)
        for name, scan in scans.items()
    ]
    corrected = dict(zip(scans, context.map(correct, scans, scans.values(), brains), strict=True))
    for name, (image, whitestripe) in corrected.items():
        to_own = anatomy.between(contrast, name)
        found.images[CORRECTED[name]] = image if name == contrast else resample(image, grid, to_own)
        found.metrics[f"whitestripe_{name[:2].lower()}"] = whitestripe
    for (name, (image, _)), mask in zip(corrected.items(), brains, strict=True):
        found.metrics |= regional_biomarkers(name, image, mask, regions, anatomy.to_standard[name])
    return found.plus(
        measure(corrected[contrast][0], contrast, brain, given.get("ventricles_mask"), anatomy, regions, context)
    )


def _read_scan(scan: Scan) -> Image:
    image = read_image(scan.path)
    if image.data.max() <= max(image.data.min(), 0):
        raise DataError(f"{scan.path}: the image is blank")
    if (span_mm := max(image.shape * image.spacing_mm)) > MAX_SPAN_MM:
        raise DataError(f"{scan.path}: spans {span_mm:.0f} mm, too much for a head; check its voxel size")
    return image.with_data(np.maximum(image.data, 0))


def _given_mask(scan: Scan, contrast: str, scans: Mapping[str, Image], anatomy: Anatomy) -> Image:
    """A mask that was drawn on the other scan follows that scan's alignment."""
    mask = read_mask(scan.path)
    drawn_on = next((name for name, image in scans.items() if mask.shares_grid(image)), contrast)
    placed = _moved(mask, drawn_on, contrast, scans, anatomy)
    if not (placed.data & anatomy.brain(contrast, placed).data).any():
        raise DataError(f"{scan.path}: the mask is empty or does not overlap the brain in the {contrast}")
    return placed


def _moved(mask: Image, source: str, target: str, scans: Mapping[str, Image], anatomy: Anatomy) -> Image:
    return resample_mask(mask, scans[target], anatomy.between(target, source))
