"""Contrast agent that leaks out of the vessels in a DSC series. Curves are (voxels, frames) of -ln(S/S0).

Boxerman, Schmainda and Weisskoff (AJNR 2006) fit each curve as K1 times a reference curve plus K2 times its
integral, and take the second term off. In a stroke that would take a late, slow bolus for leakage. So here
the reference is the arterial input, delayed and dispersed to suit each voxel. Being far above any leak, it
also shows a rise that the whole brain shares. The leak's course is fitted to the tissue that leaks.
"""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from scipy import linalg

from bidsapp.imaging.background import local_mean
from bidsapp.imaging.image import Array, Image, voxel_map

# How much later and slower than the arterial input a voxel's bolus may be.
DELAYS_S = (-2, -1, 0, 1, 2, 3, 4, 5, 6, 7.5, 9, 10.5, 12, 14, 16, 19, 22, 26)
TRANSITS_S = (0, 2, 3.5, 5, 7, 10, 14, 20)
# Courses to try besides the input's integral: when the leak starts, from the peak, and how long it grows.
ONSETS_S = (-6, -3, 0, 1.5, 3, 4.5, 6, 9, 12, 15)
RISES_S = (1, 5, 10, 15, 22, 32, 45, 70, 100)
REFINEMENTS = 3
# The end of the series, where a leak is largest.
TAIL_S = 10
# Tissue that peaks later than this after normal tissue may still hold its bolus at the end.
MAX_PROMPT_S = 3.0
# In median residuals. Above it the curve is a vessel's, whose shape the model cannot take.
MAX_MISFIT = 3.0
# Leakage counts when the log signal's mean over this distance changes by this much, in this much tissue.
LEAK_MM = 3
MIN_LEAK = 0.05
MIN_LEAKING_ML = 3
TYPICAL_CURVES = 5000
COURSE_CURVES = 400


@dataclass(frozen=True)
class Leakage:
    """The leak of voxel v is `sizes[v] * course`."""

    # From 0 to 1 at the end of the series.
    course: Array
    # Negative where the signal rises (T1), positive where it stays low (T2*).
    sizes: Array
    # Whether the model describes the voxel's curve, so that its size can be trusted.
    is_fitted: Array


@dataclass(frozen=True)
class LeakageModel:
    """What a bolus can look like in one series without leakage."""

    tr_s: float
    # The frame in which normal tissue peaks.
    peak: int
    # The input's, from 0 to 1.
    integral: Array
    # The input after each delay and transit, (versions, frames).
    boluses: Array

    @classmethod
    def of(cls, curves: Array, aif: Array, tr_s: float) -> Self:
        """The input is given the tail that leaves the brain's median curve no leak but what is below zero."""
        typical = np.median(_thin_out(curves, TYPICAL_CURVES), axis=0)
        course, peak = _integral(aif), int(typical.argmax())
        (size,), (bolus,), _ = cls(tr_s, peak, course, _spread(aif, tr_s))._solve(typical[None], course)
        # No concentration is negative, whereas one that stays positive may be recirculation.
        leak = min(typical[-max(round(TAIL_S / tr_s), 1) :].mean(), 0)
        to_input = aif.sum() / bolus.sum() if bolus.sum() > 0 else 0
        return cls(tr_s, peak, course, _spread(aif + (size - leak) * to_input * course, tr_s))

    def fit(self, curves: Array, course: Array | None = None) -> Leakage:
        """By default the leak follows the input's integral."""
        course = self.integral if course is None else course
        sizes, _, residuals = self._solve(curves, course)
        # A late bolus can imitate a signal that stays low, but never one that rises.
        is_late = (curves.argmax(axis=1) - self.peak) * self.tr_s > MAX_PROMPT_S
        sizes = np.where(is_late, np.minimum(sizes, 0), sizes)
        return Leakage(course, sizes, residuals <= MAX_MISFIT**2 * np.median(residuals))

    def find_course(self, leaking: Array) -> Array:
        """The course that best explains these curves: the best of a family, and then freed from its shape."""
        leaking = _thin_out(leaking, COURSE_CURVES)
        after_peak_s = (np.arange(leaking.shape[1]) - self.peak) * self.tr_s
        ramps = [np.clip((after_peak_s - onset) / rise, 0, 1) for onset, rise in product(ONSETS_S, RISES_S)]
        courses = [self.integral, *((ramp / ramp[-1]).astype(np.float32) for ramp in ramps if ramp[-1])]
        course = min(courses, key=lambda course: self._solve(leaking, course)[2].sum())
        for _ in range(REFINEMENTS):
            sizes, boluses, _ = self._solve(leaking, course)
            course = sizes @ (leaking - boluses) / (sizes @ sizes)
        return course

    def _solve(self, curves: Array, course: Array) -> tuple[Array, Array, Array]:
        """Each curve's size of leak, fitted bolus and sum of squared residuals."""
        # With the leak's part taken out of each bolus, the best is the one with the largest projection.
        distinct = self.boluses - np.outer(self.boluses @ course / (course @ course), course)
        norms = np.maximum(np.linalg.norm(distinct, axis=1), np.finfo(np.float32).eps)
        projections = curves @ (distinct / norms[:, None]).T
        best = projections.argmax(axis=1)
        heights = np.maximum(projections[np.arange(len(curves)), best], 0) / norms[best]
        boluses = heights[:, None] * self.boluses[best]
        rest = curves - boluses
        sizes = rest @ course / (course @ course)
        return sizes, boluses, np.einsum("vt,vt->v", rest, rest) - sizes**2 * (course @ course)


def correct_leakage(
    curves: Array, aif: Array, tr_s: float, mask: Image, is_reliable: Array
) -> tuple[Array, float]:
    """The curves of a mask's voxels without their leak, and how many mL of the reliable ones leaked.

    With next to none, the curves are returned as they are, which spares them the noise of the fit.
    """

    def neighbourhood(leakage: Leakage) -> Array:
        is_trusted = voxel_map(leakage.is_fitted & is_reliable, mask).data
        return local_mean(voxel_map(leakage.sizes, mask), is_trusted, LEAK_MM).data[mask.data]

    model = LeakageModel.of(curves, aif, tr_s)
    leakage = model.fit(curves)
    is_leaking = leakage.is_fitted & is_reliable & (np.abs(neighbourhood(leakage)) > MIN_LEAK)
    leaking_ml = int(is_leaking.sum()) * mask.voxel_ml
    if leaking_ml < MIN_LEAKING_ML:
        return curves, 0.0
    leakage = model.fit(curves, model.find_course(curves[is_leaking]))
    sizes = np.where(leakage.is_fitted, leakage.sizes, neighbourhood(leakage))
    return curves - sizes[:, None] * leakage.course, leaking_ml


def _spread(curve: Array, tr_s: float) -> Array:
    """The curve after each delay and each exponential transit, with its area kept."""
    times_s = np.arange(len(curve)) * tr_s
    delayed = np.array([np.interp(times_s - delay_s, times_s, curve, left=0) for delay_s in DELAYS_S])
    kept = [np.exp(-tr_s / transit_s) if transit_s else 0 for transit_s in TRANSITS_S]
    kernels = [(1 - share) * share ** np.arange(len(curve)) for share in kept]
    return np.concatenate([delayed @ np.triu(linalg.toeplitz(each)) for each in kernels], dtype=np.float32)


def _integral(curve: Array) -> Array:
    """From 0 to 1."""
    total = np.cumsum(np.maximum(curve, np.finfo(np.float32).tiny), dtype=np.float32)
    return total / total[-1]


def _thin_out(curves: Array, count: int) -> Array:
    return curves[:: max(len(curves) // count, 1)]
