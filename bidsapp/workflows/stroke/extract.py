"""The acute scans to maps, lesions and the normal values that make features of them, in the paper's order."""

from dataclasses import asdict, replace

import numpy as np

from bidsapp.datasets.nifti import read_image
from bidsapp.errors import BrainriskError, DataError, naming
from bidsapp.fate.names import ADC, BRAIN
from bidsapp.fate.side import OPPOSITE, lesion_side
from bidsapp.imaging.grids import resample
from bidsapp.imaging.image import Image, volume_ml
from bidsapp.imaging.registration import register
from bidsapp.workflows import stroke
from bidsapp.workflows.contract import Case, Context, Finding, Result, Visit
from bidsapp.workflows.found import Found
from bidsapp.workflows.stroke import FEATURES, TIME_MAPS, VERDICT_NEEDS, StrokeOptions, lesions
from bidsapp.workflows.stroke.anatomy import REGISTRATION_MM, Anatomy, read_anatomy, slice_areas_cm2
from bidsapp.workflows.stroke.core import Core, find_core
from bidsapp.workflows.stroke.given_masks import mask_source, read_given_mask
from bidsapp.workflows.stroke.location import add_location
from bidsapp.workflows.stroke.perfusion import PerfusionMaps, measure_perfusion

# Coverage is partial when the slices span less, end this near the brain's widest, or perfusion misses more.
MIN_SPAN_MM, MAX_END_SHARE, MIN_PERFUSION_COVERAGE = 80, 0.85, 0.75
# Normal white matter reads 2 to 4 s. Near the threshold, healthy tissue starts to count as hypoperfused.
SLOW_NORMAL_TMAX_S = 5.0
# A smaller core opposite the hypoperfusion may be an embolus of its own.
MIN_STRAY_CORE_ML = 2
WHOLE_BRAIN = "coverage of the whole brain"
LEFT, RIGHT = 1, 2


def extract(case: Case, context: Context[StrokeOptions]) -> list[Result]:
    """Until the end, the images lie in the anatomy's box."""
    (visit,), found = case.visits, Found()
    anatomy = read_anatomy(found, visit)
    if tissue := read_given_mask(found, visit, anatomy, "tissue_mask"):
        anatomy = replace(anatomy, tissue=tissue.with_data(tissue.data & anatomy.brain.data))
    core = find_core(found, visit, anatomy, context)
    _add_core(found, anatomy, core.mask)
    _add_t2(found, visit, anatomy)
    _check_coverage(found, anatomy)
    given_white = read_given_mask(found, visit, anatomy, "white_matter_mask")
    white = given_white or lesions.find_white_matter(anatomy)
    try:
        if perfusion := measure_perfusion(visit, anatomy, found.findings):
            white = white.with_data(white.data & perfusion.covered.data)
            _add_perfusion(found, perfusion, anatomy)
        _add_hypoperfusion(found, visit, anatomy, white, context.options)
    except BrainriskError as error:  # the core does not depend on perfusion, so it stands
        found.findings.append(Finding("fail", str(error)))
    _add_normal_values(found, anatomy, core, white, is_given=given_white is not None)

    whole = {ADC: anatomy.whole.adc, stroke.TRACE: anatomy.whole.trace, stroke.T2: anatomy.whole.b0}
    found.images = {name: whole.get(name) or anatomy.restore(image) for name, image in found.images.items()}
    add_location(found, anatomy, core, context.options.regions)
    found.metrics["mask_source"] = mask_source(visit)
    return [Result(visit.stem, visit.session, found.metrics, found.images, found.findings, found.details)]


def _add_core(found: Found, anatomy: Anatomy, core: Image) -> None:
    brain, adc = anatomy.brain, anatomy.adc
    is_right = anatomy.midline.distance_mm(brain) > 0
    images = {
        BRAIN: brain,
        stroke.TISSUE: brain.with_data(anatomy.tissue.data | core.data),
        stroke.HEMISPHERES: brain.with_data(np.where(is_right, RIGHT, LEFT).astype(np.uint8) * brain.data),
        stroke.CORE: core,
    }
    found.images |= images | {name: each for name, each in ((ADC, adc), (stroke.TRACE, anatomy.trace)) if each}
    found.details["midline"] = asdict(anatomy.midline)
    found.metrics |= {
        "core_ml": volume_ml(core),
        "adc_below_620_ml": _defuse_core_ml(found, anatomy, core),
        "brain_ml": volume_ml(brain),
        "slice_thickness_mm": brain.spacing_mm[brain.slice_axis],
        "pixel_mm": np.delete(brain.spacing_mm, brain.slice_axis).mean(),
    }


def _defuse_core_ml(found: Found, anatomy: Anatomy, core: Image) -> float | None:
    if anatomy.adc is None:
        return None
    if not anatomy.whole.has_clinical_adc:
        b = anatomy.whole.adc_b
        found.note(
            f"an ADC at b = {b:.0f} is not comparable with one at 1000, so the 620 threshold does not apply"
        )
        return None
    return lesions.defuse_core_ml(core, anatomy.adc)


def _add_t2(found: Found, visit: Visit, anatomy: Anatomy) -> None:
    if anatomy.b0:
        found.images[stroke.T2], found.details["t2_source"] = anatomy.b0, "b0"
    elif scan := visit.scans.get("t2"):
        try:
            image = read_image(scan.path)
            with naming(scan.path):
                transform = register(anatomy.reference, anatomy.brain, image, REGISTRATION_MM)
        except BrainriskError as error:
            found.warn(f"no T2 feature: {error}")
        else:
            found.images[stroke.T2] = resample(image, anatomy.brain, transform)
            found.details["t2_source"] = scan.suffix.lower()


def _check_coverage(found: Found, anatomy: Anatomy) -> None:
    """The box has a margin, so the brain reaches an end slice only where the scan does."""
    areas, span_mm = slice_areas_cm2(anatomy.brain), anatomy.span_mm
    if span_mm < MIN_SPAN_MM or max(areas[0], areas[-1]) > MAX_END_SHARE * areas.max():
        found.warn(f"partial coverage: the DWI spans {span_mm:.0f} mm of the brain, so volumes are lower bounds")
        found.details[VERDICT_NEEDS] = WHOLE_BRAIN


def _add_perfusion(found: Found, perfusion: PerfusionMaps, anatomy: Anatomy) -> None:
    found.images |= {FEATURES[name]: image for name, image in perfusion.maps.items()}
    found.images[stroke.COVERAGE] = perfusion.covered
    found.details["perfusion_steps"] = perfusion.steps
    if perfusion.arteries:
        found.images[stroke.ARTERIES], found.details["curves"] = perfusion.arteries, perfusion.curves
    share = volume_ml(perfusion.covered) / volume_ml(anatomy.brain)
    found.metrics |= {"perfusion_coverage": share, "motion_mm": perfusion.motion_mm}
    if share < MIN_PERFUSION_COVERAGE:
        found.warn(f"partial coverage: perfusion covers {share:.0%} of the brain, so its volumes are lower bounds")
        found.details[VERDICT_NEEDS] = WHOLE_BRAIN
    if perfusion.doubt:
        found.warn(perfusion.doubt)
        found.details[VERDICT_NEEDS] = "a perfusion series that matches the DWI"


def _add_hypoperfusion(found: Found, visit: Visit, anatomy: Anatomy, white: Image, options: StrokeOptions) -> None:
    images, core = found.images, found.images[stroke.CORE]
    times = {name: images[FEATURES[name]] for name in TIME_MAPS if FEATURES[name] in images}
    tissue = core.with_data(images[stroke.TISSUE].data & images.get(stroke.COVERAGE, anatomy.brain).data)
    normal_s = {name: lesions.earliest_normal_s(each, white, anatomy) for name, each in times.items()}
    if "tmax" in times:
        _check_normal_tmax(found, normal_s["tmax"])
    name = options.hypoperfusion or next(iter(times), None)
    if delayed := read_given_mask(found, visit, anatomy, "hypoperfusion_outline"):
        rule = "outline"
    elif name in times:
        threshold_s, rule = lesions.hypoperfusion_rule(name, normal_s[name])
        delayed = lesions.find_delayed(times[name], threshold_s, tissue)
    elif times:
        raise DataError(f"--hypoperfusion {name} needs that map, and there is only {', '.join(times)}")
    else:
        return
    _check_sides(found, core, delayed, anatomy)
    mismatch = core.with_data(delayed.data & ~core.data)
    images |= {stroke.HYPOPERFUSION: delayed, stroke.MISMATCH: mismatch}
    core_ml, delayed_ml = volume_ml(core), volume_ml(delayed)
    found.metrics |= {
        "hypoperfusion_ml": delayed_ml,
        "hypoperfusion_rule": rule,
        "mismatch_ml": volume_ml(mismatch),
        "mismatch_ratio": delayed_ml / core_ml if core_ml else None,
        "hypoperfusion_intensity_ratio": lesions.intensity_ratio(times["tmax"], tissue)
        if "tmax" in times
        else None,
        "target_mismatch": None,
    }
    if isinstance(defuse_core_ml := found.metrics["adc_below_620_ml"], float):
        found.metrics |= lesions.mismatch_metrics(defuse_core_ml, delayed_ml, VERDICT_NEEDS not in found.details)
    if found.metrics["target_mismatch"] is not None and rule != "outline" and name != "tmax":
        found.note(f"the DEFUSE 3 profile uses {rule}, where the trial used Tmax")


def _check_sides(found: Found, core: Image, delayed: Image, anatomy: Anatomy) -> None:
    core_side, delayed_side = (lesion_side(each, anatomy.midline) for each in (core, delayed))
    if volume_ml(core) >= MIN_STRAY_CORE_ML and OPPOSITE.get(core_side) == delayed_side:
        found.warn(
            f"the core is on the {core_side} and the hypoperfusion on the {delayed_side}, so they do not belong "
            "together; check left and right, and whose scans they are"
        )
        found.details[VERDICT_NEEDS] = "the core and the hypoperfusion on one side"


def _check_normal_tmax(found: Found, normal_s: float) -> None:
    text = f"Tmax is {normal_s:.1f} s even in the better hemisphere's white matter"
    if normal_s > lesions.HYPOPERFUSED_TMAX_S:
        raise DataError(f"{text}; check the arterial input, or the map's unit")
    if normal_s > SLOW_NORMAL_TMAX_S:
        found.warn(f"{text}, so hypoperfusion may read too large")


def _add_normal_values(found: Found, anatomy: Anatomy, core: Core, white: Image, is_given: bool) -> None:
    images = found.images
    lesion = core.mask.with_data(core.mask.data & core.is_definite)
    lesion = lesion.with_data(lesion.data | images.get(stroke.HYPOPERFUSION, lesion).data)
    side = found.metrics["side"] = lesion_side(lesion, anatomy.midline)
    if core.is_diffuse:  # no tissue is normal, so there are no features to predict from
        found.details["normal"] = {}
        return
    try:
        normal = white if is_given and white.data.any() else lesions.normal_part(white, lesion, side, anatomy)
    except DataError as error:
        found.findings.append(Finding("fail", str(error)))
        return
    images[stroke.WHITE_MATTER] = normal
    values = {name: lesions.normal_value(images[key], normal) for name, key in FEATURES.items() if key in images}
    found.details["normal"] = {name: value for name, value in values.items() if name in TIME_MAPS or value > 0}
    weighted = (anatomy.trace or anatomy.reference).data[normal.data]
    found.metrics["noise_ratio"] = weighted.std() / weighted.mean()
