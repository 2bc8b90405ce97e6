"""Section 3.2 of the paper at the scan's own resolution, and our measures of fluid at a common one."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from bidsapp.imaging.bias import bias_field, remove_bias
from bidsapp.imaging.bright_lesions import find_bright_lesions
from bidsapp.imaging.cerebrum import Regions
from bidsapp.imaging.fluid import Fluid, eye_excess, fluid_ml, grey_white_percent, read_fluid
from bidsapp.imaging.grids import bounding_box, crop, resample, resample_mask, uncrop
from bidsapp.imaging.hessian import hessian_median
from bidsapp.imaging.image import Array, Image, volume_ml
from bidsapp.imaging.masks import dilate
from bidsapp.imaging.quality import noise_ratio
from bidsapp.imaging.resolution import MeasuredScan, measure_resolution
from bidsapp.imaging.sulci import measure_sulci
from bidsapp.imaging.tissues import CSF, segment_tissues
from bidsapp.imaging.ventricles import outline_ventricles, ventricular_ml
from bidsapp.imaging.whitestripe import whitestripe_mean
from bidsapp.workflows.contract import Context
from bidsapp.workflows.found import Found
from bidsapp.workflows.swelling import LESIONS, SULCI, TISSUES, VENTRICLES, SwellingOptions, checks
from bidsapp.workflows.swelling.anatomy import View

# Room around the brain for the filters' kernels.
MARGIN_MM = 6
# How far the common resolution spreads fluid beyond its walls.
SPREAD_MM = 4
# How much of its region a scan must hold. A volume loses what is out of view, and a median or a share does not.
VOLUME_COVERAGE, SHARE_COVERAGE = 0.95, 0.6


@dataclass(frozen=True)
class CorrectedScan:
    """A scan without its bias, at its own resolution and read as fluid at the common one."""

    contrast: str
    image: Image
    brain: Image
    view: View
    measured: MeasuredScan
    eyes: float | None
    fluid: Fluid

    @classmethod
    def of(cls, contrast: str, view: View, brain: Image) -> "CorrectedScan":
        image = remove_bias(view.scan, bias_field(view.scan, brain))
        measured = measure_resolution(image, brain)
        eyes = eye_excess(image, brain, view.to_standard) if contrast == "T2w" else None
        return cls(contrast, image, brain, view, measured, eyes, read_fluid(measured, contrast, eyes))

    def region(self, mask: Image) -> Array:
        """The part of a mask in standard space that lies in the brain, on the fluid's grid."""
        return resample_mask(mask, self.fluid.brain, self.view.to_standard).data & self.fluid.brain.data

    @cached_property
    def box(self) -> tuple[slice, ...]:
        return bounding_box(self.brain, MARGIN_MM)

    def on_own_grid(self, values: Image) -> Image:
        """Bring a map back from the fluid's grid."""
        return uncrop(resample(values, crop(self.image, self.box), extend=True), self.box, self.image)


@dataclass(frozen=True)
class VentricleSearch:
    """Where to look, on the scan's grid: for the outline, from 0 to 1, and for the fluid that blur has spread."""

    vote: Image
    reach: Image

    @classmethod
    def voted(cls, vote: Image) -> "VentricleSearch":
        return cls(vote, vote.with_data(vote.data > 0))

    @classmethod
    def given(cls, mask: Image) -> "VentricleSearch":
        return cls(mask, dilate(mask, SPREAD_MM))


def tissue_contrast(scan: CorrectedScan, regions: Regions) -> Found:
    """The paper's grey-to-white biomarker, and ours."""
    ending = scan.contrast[:2].lower()
    found = Found({f"whitestripe_{ending}": whitestripe_mean(scan.image.data[scan.brain.data], scan.contrast)})
    if scan.view.share_seen(regions.cortex) >= SHARE_COVERAGE:
        cortex, white = scan.region(regions.cortex), scan.region(regions.white_matter)
        found.metrics[f"grey_white_{ending}"] = grey_white_percent(scan.fluid, cortex, white)
    return found


def measure(
    scan: CorrectedScan,
    search: VentricleSearch,
    regions: Regions,
    is_myelinated: bool,
    context: Context[SwellingOptions],
) -> Found:
    """Measure the scan on whose grid the masks lie."""
    found, is_sound = Found(), np.ones(scan.fluid.brain.shape, bool)
    if scan.contrast == "T2w" and is_myelinated:  # all of an infant's white matter is bright
        found, lesions = _bright_lesions(scan, search.reach, regions)
        is_sound = ~lesions.data
        if lesions.data.any():
            scan = replace(scan, fluid=read_fluid(scan.measured, scan.contrast, scan.eyes, lesions))
    found = found.plus(_acquisition(scan))
    steps: list[Callable[[], Found]] = [partial(_ventricles, scan, search, context.options.segmenter)]
    if scan.contrast == "T2w":
        steps.insert(0, partial(_hessian, scan))  # the slowest starts first
        steps.append(partial(_sulci_and_csf, scan, regions, is_sound))
    for each in context.map(operator.call, steps):
        found = found.plus(each)
    return found


def _acquisition(scan: CorrectedScan) -> Found:
    image, resolution = scan.image, scan.measured.resolution
    pixel_mm = float(np.delete(image.spacing_mm, image.slice_axis).mean())
    found = Found(findings=list(checks.check_resolution(scan.contrast, resolution)))
    found.metrics["slice_thickness_mm"] = float(image.spacing_mm[image.slice_axis])
    found.metrics["pixel_mm"] = pixel_mm
    found.metrics["resolution_mm"] = max(resolution.fwhm_mm, pixel_mm)
    found.metrics["noise_ratio"] = noise_ratio(crop(image, scan.box), crop(scan.brain, scan.box))
    if scan.contrast == "T2w":
        found.metrics["fluid_contrast"] = 1 + scan.fluid.purest
    return found


def _ventricles(scan: CorrectedScan, search: VentricleSearch, segmenter: str) -> Found:
    image, brain = crop(scan.image, scan.box), crop(scan.brain, scan.box)
    if segmenter == "fast":
        from bidsapp.imaging.fast import segment_with_fast  # fslpy is slow to import

        tissues = segment_with_fast(image, brain, scan.contrast)
    else:
        tissues = segment_tissues(image, brain, scan.contrast)
    vote = brain.with_data(search.vote.data[scan.box] * brain.data)
    fluid = outline_ventricles(image, scan.fluid, vote, ventricular_ml(scan.fluid, crop(search.reach, scan.box)))
    tissues.data[fluid.data] = CSF
    brain_ml, ventricle_ml = volume_ml(brain), volume_ml(fluid)
    return Found(
        {"brain_ml": brain_ml, "ventricle_ml": ventricle_ml, "bpf": 1 - ventricle_ml / brain_ml},
        {VENTRICLES: uncrop(fluid, scan.box, scan.image), TISSUES: uncrop(tissues, scan.box, scan.image)},
    )


def _hessian(t2w: CorrectedScan) -> Found:
    return Found({"hessian_median": hessian_median(t2w.image, t2w.brain)})


def _bright_lesions(t2w: CorrectedScan, reach: Image, regions: Regions) -> tuple[Found, Image]:
    parenchyma, white = t2w.region(regions.parenchyma), t2w.region(regions.white_matter)
    lesions = find_bright_lesions(t2w.fluid, parenchyma, white, resample_mask(reach, t2w.fluid.brain).data)
    found = Found({"bright_lesion_ml": volume_ml(lesions)})
    if lesions.data.any():
        found.images[LESIONS] = t2w.on_own_grid(lesions)
        text = "of broad bright signal, as in a cyst, an old infarct or oedema, are not counted as CSF"
        found.note(f"{volume_ml(lesions):.0f} mL {text}")
    return found, lesions


def _sulci_and_csf(t2w: CorrectedScan, regions: Regions, is_sound: Array) -> Found:
    """`is_sound` is False at the bright lesions, on the fluid's grid."""
    found, fluid = Found(), t2w.fluid
    sulci = measure_sulci(fluid, t2w.region(regions.band) & is_sound, t2w.region(regions.white_matter))
    found.findings += checks.check_sulcal_noise(sulci.noise)
    found.images[SULCI] = t2w.on_own_grid(sulci.map)
    found.metrics["sulcal_index"] = sulci.index_percent()
    for side, half in regions.band_by_side.items():
        if t2w.view.share_seen(half) >= SHARE_COVERAGE:
            found.metrics[f"sulcal_index_{side}"] = sulci.index_percent(t2w.region(half))

    share = fluid.share()
    if t2w.view.share_seen(regions.brain) >= VOLUME_COVERAGE:
        found.metrics["csf_ml"] = fluid.presence * fluid_ml(share, is_sound)
    if t2w.view.share_seen(regions.cortex) >= VOLUME_COVERAGE:
        found.metrics["sulcal_csf_ml"] = fluid.presence * fluid_ml(share, t2w.region(regions.convexity) & is_sound)
    return found
