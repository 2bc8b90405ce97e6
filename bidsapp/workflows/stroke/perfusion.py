"""Perfusion maps on the DWI's grid, from a raw DSC series or from ready maps."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bidsapp.datasets.nifti import read_image, read_mask, read_series
from bidsapp.datasets.perfusion import DSC
from bidsapp.datasets.sidecars import MS_PER_S
from bidsapp.errors import DataError, naming
from bidsapp.imaging.dsc import Series, find_baseline, map_perfusion
from bidsapp.imaging.frame_times import check_gaps, to_even_frames
from bidsapp.imaging.grids import field_of_view, resample, resample_mask
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.masks import close, dilate, fill_holes, slices_with
from bidsapp.imaging.registration import register
from bidsapp.workflows.contract import Finding, Visit
from bidsapp.workflows.stroke import PERFUSION_MAPS, TIME_MAPS, dsc_faults
from bidsapp.workflows.stroke.anatomy import REGISTRATION_MM, Anatomy

MAX_MOTION_MM = 15
# A voxel of the series counts as tissue when this much of it is.
PURE_TISSUE = 0.9
MIN_COVERAGE = 0.02
GAP_MM = 4
# A map with fewer values than this shows only the lesion, so its empty slices are normal.
MIN_NONZERO_TMAX = 0.35
# No brain's median is this long, so a map with more is in another unit. TTP counts from the series' start.
MAX_MEDIAN_S = {"tmax": 12, "mtt": 25, "ttp": 100}
MAX_TMAX_S = 80
MIN_MEDIAN_MS = 500


@dataclass(frozen=True)
class PerfusionMaps:
    maps: dict[str, Image]
    # The part of the brain that has values.
    covered: Image
    # What was done to get them, as keys of `methods.PERFUSION_STEPS`.
    steps: list[str]
    arteries: Image | None = None
    motion_mm: float | None = None
    # The input function and the motion, for the report.
    curves: dict[str, Any] = field(default_factory=dict)
    # Why they may not belong to the DWI.
    doubt: str | None = None


def measure_perfusion(visit: Visit, anatomy: Anatomy, findings: list[Finding]) -> PerfusionMaps | None:
    """None without perfusion scans. Raises if they fail a check."""
    findings += [Finding("pass", note) for note in visit.facts["notes"]]
    if DSC in visit.scans:
        return _from_series(visit, anatomy, findings)
    if visit.scans.keys() & set(PERFUSION_MAPS):
        return _from_maps(visit, anatomy, findings)
    return None


def _from_series(visit: Visit, anatomy: Anatomy, findings: list[Finding]) -> PerfusionMaps:
    path, facts, brain = visit.scans[DSC].path, visit.facts, anatomy.brain
    if facts["slice_times_s"] is None:
        findings.append(Finding("pass", "no SliceTiming, so times may be off by half a repetition time"))
    image, frame_times_s = read_series(path), np.array(facts.get("frame_times_s", ()))
    times_s = frame_times_s if len(frame_times_s) else facts["tr_s"] * np.arange(image.data.shape[3])
    image, is_refilled = dsc_faults.refill_spoiled_slices(image, times_s, findings)
    if len(frame_times_s):
        image = to_even_frames(image, frame_times_s, facts["tr_s"])
    # The echo time scales tissue and artery alike, so the maps do not need it.
    series = Series(image, facts["tr_s"], facts["te_s"] or 1.0, np.array(facts["slice_times_s"] or 0.0))
    given = read_mask(visit.scans["aif_mask"].path) if "aif_mask" in visit.scans else None
    with naming(path):
        bolus, baseline = find_baseline(series)
        check_gaps(frame_times_s, series.tr_s, bolus)
        to_series = register(anatomy.reference, brain, baseline, REGISTRATION_MM)
        to_dwi = np.linalg.inv(to_series)
        own_brain = resample_mask(brain, baseline, to_dwi)
        tissue = baseline.with_data(resample(anatomy.tissue, baseline, to_dwi).data > PURE_TISSUE)
        if given:
            # Our own mask lies where the head was during the DWI, even if the two scans share a grid.
            is_on_series = given.shares_lattice(baseline) and not visit.scans["aif_mask"].is_edited
            given = resample_mask(given, baseline, None if is_on_series else to_dwi)
        found = map_perfusion(series, bolus, baseline, own_brain, tissue, given)
        motion_mm = float(found.displacement_mm.max())
        if motion_mm > MAX_MOTION_MM:
            raise DataError(f"the head moved by {motion_mm:.0f} mm, too far to correct")
    dsc_faults.check_curves(found, bolus, series.tr_s, findings)
    dsc_faults.check_first_pass(is_refilled, times_s / series.tr_s, bolus, findings)
    dsc_faults.check_clipping(baseline, findings)
    weights = resample(found.measured, brain, to_series).data
    covered = brain.with_data(brain.data & (weights > 0.25))
    # Dividing by the weights keeps the zeros around the brain out of its edge.
    scale = covered.data / np.maximum(weights, 0.25)
    maps = {
        name: brain.with_data(resample(each, brain, to_series).data * scale) for name, each in found.maps.items()
    }
    marked = resample(found.arteries, brain, to_series).data
    curves = {
        "times_s": np.arange(bolus.first, bolus.stop) * series.tr_s,
        "arrival_s": bolus.arrival * series.tr_s,
        "aif": found.aif,
        "mean": found.mean_curve,
        "unit": "ΔR2* (1/s)" if facts["te_s"] else "-ln(S/S0)",
        "displacement_mm": found.displacement_mm,
        "voxels": int(found.arteries.data.sum()),
        "given": given is not None,
    }
    arteries = brain.with_data(marked > marked.max() / 3)
    # CSF is brightest in the first frame, and the cortex darkest at the peak.
    frames = [baseline, *(image.with_data(image.data[..., frame]) for frame in (0, bolus.peak))]
    doubt = dsc_faults.mismatch_with_dwi(frames, to_series, covered, anatomy)
    steps = _series_steps(visit, was_refilled=bool(is_refilled.any()), has_leaked=found.leaking_ml > 0)
    return PerfusionMaps(maps, covered, steps, arteries, motion_mm, curves, doubt)


def _series_steps(visit: Visit, was_refilled: bool, has_leaked: bool) -> list[str]:
    steps = {
        "refilled_slices": was_refilled,
        "frame_timing": "frame_times_s" in visit.facts,
        "motion": True,
        "slice_timing": visit.facts["slice_times_s"] is not None,
        "leakage": has_leaked,
        "given_input": "aif_mask" in visit.scans,
        "clustered_input": "aif_mask" not in visit.scans,
        "osvd": True,
        "alignment": True,
    }
    return [name for name, was_taken in steps.items() if was_taken]


def _from_maps(visit: Visit, anatomy: Anatomy, findings: list[Finding]) -> PerfusionMaps:
    brain = anatomy.brain
    ready = {name: _read_map(visit, name) for name in PERFUSION_MAPS if name in visit.scans}
    guide, to_guide = _align_maps(ready, anatomy, findings)
    maps, covered = {}, brain.data.copy()
    for name, image in ready.items():
        transform = to_guide if image.shares_grid(guide) else None
        maps[name] = resample(image, brain, transform)
        inside = brain.data & field_of_view(image, brain, transform).data
        with naming(visit.scans[name].path):
            if inside.sum() < MIN_COVERAGE * brain.data.sum() or not np.ptp(maps[name].data[inside]):
                raise DataError("it is blank where the brain is, or does not overlap the DWI")
            if name in TIME_MAPS:
                stated = visit.facts["seconds_per_unit"].get(name)
                maps[name].data[...] *= _seconds_per_unit(name, maps[name].data[inside], stated, findings)
        covered &= inside
    covered &= _with_values(maps, brain)
    maps = {name: each.with_data(each.data * covered) for name, each in maps.items()}
    steps = ["ready_maps"] if to_guide is None else ["ready_maps", "alignment"]
    return PerfusionMaps(maps, brain.with_data(covered), steps)


def _read_map(visit: Visit, name: str) -> Image:
    image = read_image(visit.scans[name].path)
    return image.with_data(image.data * np.float32(visit.facts["map_factors"][name]))


def _with_values(maps: dict[str, Image], brain: Image) -> Array:
    """Software pads a slab with zeros. They are also a normal Tmax, where only whole empty slices are padding."""
    if others := [each.data != 0 for name, each in maps.items() if name != "tmax"]:
        return dilate(fill_holes(close(brain.with_data(np.any(others, axis=0)), GAP_MM)), GAP_MM / 2).data
    has_value = maps["tmax"].data != 0
    used = slices_with(brain, brain.with_data(has_value)).data
    return used if has_value[used].mean() > MIN_NONZERO_TMAX else brain.data


def _align_maps(ready: dict[str, Image], anatomy: Anatomy, findings: list[Finding]) -> tuple[Image, Array | None]:
    """One of the maps, and the transform for those on its grid. Time maps show too little anatomy to align."""
    name = next(name for name in ("cbv", *ready) if name in ready)
    guide = ready[name]
    if guide.shares_grid(anatomy.restore(anatomy.brain)):
        return guide, None
    if name not in TIME_MAPS:
        with suppress(DataError):
            return guide, register(anatomy.reference, anatomy.brain, guide, REGISTRATION_MM)
    findings.append(Finding("warn", "the perfusion maps were placed by their headers alone; check their outlines"))
    return guide, None


def _seconds_per_unit(name: str, values: Array, stated: float | None, findings: list[Finding]) -> float:
    typical = float(np.median(values[values != 0]))
    unit = stated or (1 / MS_PER_S if typical > MIN_MEDIAN_MS else 1.0)
    median_s, high_s = np.percentile(values, [50, 98]) * unit
    if median_s > MAX_MEDIAN_S[name] or (name == "tmax" and high_s > MAX_TMAX_S):
        raise DataError(
            f'values around {typical:.3g} are not seconds; give "Units" (s, ds, cs or ms) in its sidecar'
        )
    if unit != 1:
        findings.append(Finding("pass", f"the {name} map was read in units of {unit:g} s"))
    return unit
