"""From a raw DSC series to perfusion maps on its own grid."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bidsapp.errors import DataError
from bidsapp.imaging.aif import find_arteries, find_tall_arteries, first_moment
from bidsapp.imaging.background import local_mean
from bidsapp.imaging.bolus import Bolus, correct_slice_timing, find_bolus, to_concentration
from bidsapp.imaging.grids import bounding_box, crop, smooth
from bidsapp.imaging.image import Array, Image, positions_mm, voxel_map
from bidsapp.imaging.leakage import correct_leakage
from bidsapp.imaging.masks import foreground
from bidsapp.imaging.motion import displacement_mm, estimate_motion, sample_curves
from bidsapp.imaging.osvd import LATEST_S, find_peaks, measure_perfusion

MIN_FRAMES = 10
# Of the brain's median. Below it the signal is lost to susceptibility, or the voxel is not brain.
MIN_BASELINE = 0.3
# After the brain's peak; the second pass follows.
FIRST_PASS_S = 12
DENOISE_MM = 1.5
# Across thicker slices than this, that blur is too little to matter.
THICK_SLICE_MM = 3.75
# In the brain's median peaks. Smoothing must not spread a vessel's curve over the tissue around it.
VESSEL_PEAK = 3.0
PEAK_BLUR_S = 1.5
# Of the brain's median peak. A lower curve is noise, and has no timing.
NO_BOLUS_PEAK = 0.12
FILL_MM = 4
# The input may trail the brain's mean curve by this much before it counts as a vein.
MAX_INPUT_LAG_S = 0.5
# Of the brain's mean peak. Motion that changes a voxel's signal more than this imitates a late bolus.
MAX_SMEAR, MAX_SMEARED_SHARE = 0.25, 0.3
# Arteries fill an unknown part of their voxels, so flow and volume are scaled to give tissue this median.
TYPICAL_CBV_ML_PER_100_G = 3.0


@dataclass(frozen=True)
class Series:
    image: Image
    tr_s: float
    te_s: float
    # When each voxel is sampled within a frame; it broadcasts to the image's shape.
    slice_times_s: Array


@dataclass(frozen=True)
class DscMaps:
    maps: dict[str, Image]
    measured: Image
    arteries: Image
    # Concentrations in 1/s, for the frames from `bolus.first` on.
    aif: Array
    mean_curve: Array
    displacement_mm: Array
    # 0 if too little tissue leaked for a correction.
    leaking_ml: float


def find_baseline(series: Series) -> tuple[Bolus, Image]:
    """The bolus's timing, and the head as it lay just before."""
    image = series.image
    if image.data.shape[3] < MIN_FRAMES:
        raise DataError(f"the series is cut short: it has only {image.data.shape[3]} frames")
    mean = image.with_data(image.data.mean(axis=3))
    if mean.data.max() <= max(mean.data.min(), 0):
        raise DataError("the series is blank")
    head = foreground(mean).data
    signal = [frame[head].mean(dtype=float) for frame in np.moveaxis(image.data, 3, 0)]
    bolus = find_bolus(np.array(signal), series.tr_s)
    return bolus, image.with_data(
        np.median(image.data[..., max(bolus.first, bolus.arrival - 3) : bolus.arrival], axis=3)
    )


def map_perfusion(
    series: Series, bolus: Bolus, baseline: Image, brain: Image, tissue: Image, arteries: Image | None
) -> DscMaps:
    """The masks lie on the series' grid. `tissue` is the brain without CSF; `arteries` replaces the search."""
    frames = series.image.with_data(series.image.data[..., bolus.first : bolus.stop])
    arrival, tr_s = bolus.arrival - bolus.first, series.tr_s
    has_signal = baseline.data > MIN_BASELINE * np.median(baseline.data[brain.data])
    measured = brain.with_data((brain.data | (arteries.data if arteries else False)) & has_signal)
    motion = estimate_motion(frames, baseline, brain, arrival - 1)
    curves = to_concentration(sample_curves(frames, measured, motion), arrival, te_s=1)
    times_s = np.broadcast_to(series.slice_times_s - series.slice_times_s.mean(), brain.shape)
    curves = correct_slice_timing(curves, times_s[measured.data] / tr_s)

    first_pass = slice(arrival - 1, bolus.peak - bolus.first + round(FIRST_PASS_S / tr_s) + 1)
    given = np.flatnonzero(arteries.data[measured.data]) if arteries else None
    if given is not None and not len(given):
        raise DataError("the mask of the arterial input covers no voxel with signal")

    # A smeared curve would spoil its neighbours', so it counts for little when they are averaged.
    smear = _through_plane_change(baseline, motion, measured)
    is_smeared = smear > max(MAX_SMEAR * curves.mean(axis=0).max(), np.quantile(smear, 1 - MAX_SMEARED_SHARE))
    rows = find_tall_arteries(curves[:, first_pass]) if given is None else given
    is_reliable = tissue.data[measured.data] & ~is_smeared
    curves, leaking_ml = correct_leakage(curves, curves[rows].mean(axis=0), tr_s, measured, is_reliable)
    curves /= np.float32(series.te_s)

    rows = find_arteries(curves[:, first_pass]) if given is None else given
    aif, mean_curve = curves[rows].mean(axis=0), curves.mean(axis=0)
    _check_input(aif[first_pass], mean_curve[first_pass], tr_s)

    curves = _denoise(curves, measured, np.where(is_smeared, np.float32(0.05), 1))
    maps = _maps(curves, aif, arrival, tr_s, measured, tissue, is_smeared)
    chosen = voxel_map(np.isin(np.arange(len(curves)), rows), measured)
    return DscMaps(maps, measured, chosen, aif, mean_curve, displacement_mm(motion, brain), leaking_ml)


def _maps(
    curves: Array, aif: Array, arrival: int, tr_s: float, measured: Image, tissue: Image, is_smeared: Array
) -> dict[str, Image]:
    found, in_tissue = measure_perfusion(curves, aif, tr_s), tissue.data[measured.data]
    typical_cbv = np.median(found.cbv[in_tissue]) if in_tissue.any() else 0
    if typical_cbv <= 0:
        raise DataError("most of the brain's tissue shows no bolus")
    heights, positions = find_peaks(
        ndimage.gaussian_filter1d(curves[:, arrival:], PEAK_BLUR_S / tr_s, mode="nearest")
    )
    has_bolus = heights >= NO_BOLUS_PEAK * np.median(heights)
    is_timed = voxel_map(has_bolus & ~is_smeared, measured).data
    # Tissue that the bolus never reaches is as late as can be. Other voxels without timing take their neighbours'.
    is_starved = voxel_map(~has_bolus & ~is_smeared & in_tissue, measured).data
    gain = TYPICAL_CBV_ML_PER_100_G / typical_cbv
    maps = {"cbf": voxel_map(found.cbf * gain, measured), "cbv": voxel_map(found.cbv * gain, measured)}
    for name, values in (
        ("mtt", found.mtt),
        ("tmax", found.tmax),
        ("ttp", np.minimum(positions * tr_s, LATEST_S)),
    ):
        times = voxel_map(values, measured)
        filled = np.where(is_starved, LATEST_S, local_mean(times, is_timed, FILL_MM).data * measured.data)
        maps[name] = times.with_data(np.where(is_timed, times.data, filled))
    return maps


def _through_plane_change(baseline: Image, motion: Array, mask: Image) -> Array:
    """The share of each voxel's signal that motion across the slices changes. Thick slices cannot undo it."""
    axis, points_mm = baseline.slice_axis, positions_mm(mask)
    rows = (np.linalg.inv(baseline.affine) @ (motion - np.eye(4)))[:, axis].astype(np.float32)
    shift = np.abs(points_mm.astype(np.float32) @ rows[:, :3].T + rows[:, 3]).max(axis=1)
    step = ndimage.morphological_gradient(baseline.data, np.where(np.arange(3) == axis, 3, 1).tolist()) / 2
    return shift * step[mask.data] / baseline.data[mask.data]


def _check_input(aif: Array, mean_curve: Array, tr_s: float) -> None:
    if aif.sum() <= 0 or aif.max() < mean_curve.max():
        raise DataError("the arterial input is lower than the brain's mean curve, so it is not from an artery")
    lag_s = float(first_moment(aif) - first_moment(mean_curve)) * tr_s
    if lag_s > MAX_INPUT_LAG_S:
        raise DataError(f"the arterial input comes {lag_s:.1f} s after the brain's mean curve, as a vein's would")


def _denoise(curves: Array, mask: Image, trust: Array) -> Array:
    """A Gaussian mean within the mask. Vessels count less, the taller their curves."""
    heights = curves.max(axis=1)
    weights = trust / np.maximum(heights / (VESSEL_PEAK * np.median(heights)), 1) ** 2
    sigma_mm = DENOISE_MM * (mask.spacing_mm <= THICK_SLICE_MM)
    mask = crop(mask, bounding_box(mask, mask.spacing_mm.min()))

    def spread(values: Array) -> Array:
        return smooth(voxel_map(values, mask), sigma_mm).data[mask.data]

    return (np.array([spread(frame) for frame in curves.T.copy() * weights]) / spread(weights)).T.copy()
