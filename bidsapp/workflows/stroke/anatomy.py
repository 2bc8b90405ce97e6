"""The acute diffusion scans with the brain and its place in standard space, which later steps build on."""

from dataclasses import dataclass

import numpy as np

from bidsapp.datasets.atlas_heads import reference_head
from bidsapp.datasets.nifti import read_mask
from bidsapp.errors import DataError, naming
from bidsapp.imaging.adc_likeness import has_dark_fluid
from bidsapp.imaging.diffusion import Diffusion
from bidsapp.imaging.epi_mask import find_brain, find_stripped_brain
from bidsapp.imaging.grids import bounding_box, crop, resample_mask, smooth, uncrop
from bidsapp.imaging.image import Array, Image, volume_ml
from bidsapp.imaging.midline import Midline
from bidsapp.imaging.standard_space import check_fit, register_to_template, template_midline, tissue_fraction
from bidsapp.workflows.contract import Visit
from bidsapp.workflows.found import Found
from bidsapp.workflows.stroke.dwi_faults import check_detail, check_ghosts, read_corrected_diffusion

MARGIN_MM = 10
REGISTRATION_MM = 2.5
# The largest slice of a human brain, from a newborn's to a large adult's.
SECTION_RANGE_CM2 = (45, 260)
# Of the DWI with its own blurred copy. Noise has no structure, and neither has its mask.
MIN_STRUCTURE = 0.6
MAX_TISSUE_ADC_MM2_S = 1.8e-3
# A voxel with less tissue than this counts as CSF.
MIN_TISSUE_FRACTION = 0.65


@dataclass(frozen=True)
class Anatomy:
    """The images are cut to the brain's box, which is several times faster; `restore` puts one back."""

    whole: Diffusion
    box: tuple[slice, ...]
    trace: Image | None
    adc: Image | None
    b0: Image | None
    brain: Image
    # The 4×4 map from the scan's world coordinates to the template's.
    to_standard: Array
    # The brain without CSF.
    tissue: Image

    @property
    def midline(self) -> Midline:
        return template_midline(self.to_standard)

    @property
    def span_mm(self) -> float:
        """How much of the brain the slices span."""
        return np.count_nonzero(slice_areas_cm2(self.brain)) * self.brain.spacing_mm[self.brain.slice_axis]

    @property
    def reference(self) -> Image:
        return most_anatomical(self.b0, self.adc, self.trace)

    def restore(self, image: Image) -> Image:
        return uncrop(image, self.box, most_anatomical(self.whole.adc, self.whole.trace))


def most_anatomical(*images: Image | None) -> Image:
    """The first that there is. Scans are aligned to the one in which CSF shows best and the infarct least."""
    return next(image for image in images if image)


def read_anatomy(found: Found, visit: Visit) -> Anatomy:
    """Read the diffusion scans, and find the brain and its place. Raises if they fail a check."""
    whole = read_corrected_diffusion(found, visit)
    whole_brain = _brain(visit, whole)
    box = bounding_box(whole_brain, MARGIN_MM)
    trace, adc, b0 = (each and crop(each, box) for each in (whole.trace, whole.adc, whole.b0))
    brain = crop(whole_brain, box)
    _check_contrast(visit, trace, adc, brain)
    fraction = tissue_fraction(trace, adc, brain)
    with naming(next(iter(visit.scans.values())).path):
        fit = register_to_template(fraction, brain, reference_head())
        check_fit(fit)
    if whole.trace and trace:
        check_ghosts(found, whole.trace, whole_brain)
        check_detail(found, trace, brain)
    tissue = brain.with_data(fraction.data >= MIN_TISSUE_FRACTION)
    return Anatomy(whole, box, trace, adc, b0, brain, fit.to_standard, tissue)


def slice_areas_cm2(brain: Image) -> np.ndarray:
    others = tuple(axis for axis in range(3) if axis != brain.slice_axis)
    return brain.data.sum(axis=others) * brain.voxel_ml * 10 / brain.spacing_mm[brain.slice_axis]


def _brain(visit: Visit, whole: Diffusion) -> Image:
    grid, path = most_anatomical(whole.trace, whole.adc), next(iter(visit.scans.values())).path
    if "brain_mask" in visit.scans:
        given = visit.scans["brain_mask"].path
        brain = resample_mask(read_mask(given), grid)
        if not brain.data.any() or grid.data[brain.data].mean() < 0.9 * grid.data.mean():
            raise DataError(f"{given}: does not cover the brain in {path.name}")
        return brain
    brain = find_brain(grid) if whole.trace else find_stripped_brain(grid)
    section_cm2 = slice_areas_cm2(brain).max()
    if not SECTION_RANGE_CM2[0] <= section_cm2 <= SECTION_RANGE_CM2[1]:
        remedy = "check the voxel size" if whole.trace else "add the trace image"
        raise DataError(
            f"{path}: no human brain was found ({volume_ml(brain):.0f} mL, largest slice {section_cm2:.0f} cm²); "
            f"{remedy}, or give a brain mask"
        )
    return brain


def _check_contrast(visit: Visit, trace: Image | None, adc: Image | None, brain: Image) -> None:
    scans = visit.scans
    for role, image in (("trace", trace), ("adc", adc)):
        if image is None:
            continue
        path = (scans.get(role) or scans.get("dwi") or scans["trace"]).path
        masked = image.with_data(image.data * brain.data if role == "adc" else image.data)
        if (
            not masked.data.any()
            or np.corrcoef(masked.data.flat, smooth(masked, 3).data.flat)[0, 1] < MIN_STRUCTURE
        ):
            raise DataError(f"{path}: shows noise rather than a brain")
        if role == "adc" and not 0 < (typical := np.median(image.data[brain.data])) < MAX_TISSUE_ADC_MM2_S:
            raise DataError(f"{path}: the brain's median ADC is {typical:.2g} mm²/s; check the b-values and units")
    if trace and adc:
        with naming(next(iter(scans.values())).path):
            _check_fluid_is_dark(*(each.data[brain.data] for each in (trace, adc)))
    elif adc and has_dark_fluid(adc.data[brain.data & (adc.data > 0)]):
        raise DataError(
            f"{scans['adc'].path}: CSF is dark in it, as in an exponential ADC; give the ADC map itself"
        )


def _check_fluid_is_dark(trace: np.ndarray, adc: np.ndarray) -> None:
    is_bright, is_fluid = trace > 2 * np.median(trace), adc > 2 * np.median(adc)
    if is_fluid.any() and np.median(trace[is_fluid]) > 1.2 * np.median(trace):
        raise DataError("CSF is brighter than tissue, so it is not a diffusion-weighted image")
    # With the files swapped, CSF looks like a vast infarct in a brain without CSF.
    if is_bright.mean() > 10 * is_fluid.mean() + 0.05:
        raise DataError("it looks like an ADC map, and the ADC map like a DWI; are they swapped?")
