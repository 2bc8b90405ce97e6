"""ADC, trace and b0 images from diffusion-weighted volumes (Stejskal and Tanner 1965). b is in s/mm²."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bidsapp.imaging.image import Array, Image

# Scanners report effective b-values, which differ a little between the directions of one shell.
SHELL_GAP = 75
# Less weighting than this between two shells measures flow and noise rather than diffusion.
MIN_B_SPAN = 300
# Above it the decay is no longer one exponential, and the ADC reads low.
MAX_GAUSSIAN_B = 1600
CLINICAL_B = 1000
# With tissue's kurtosis of about 0.8, an ADC from this b up to `MAX_GAUSSIAN_B` is within 7% of one at b = 1000.
MIN_CLINICAL_B = 700


@dataclass(frozen=True)
class Diffusion:
    """Images on one grid; what the inputs cannot give is None. The ADC is in mm²/s, and 0 without signal."""

    adc: Image | None = None
    trace: Image | None = None
    # The least weighted image, whose b need not be 0.
    b0: Image | None = None
    # The trace's b-value, and the highest one behind the ADC. Ready images seldom state them.
    trace_b: float | None = None
    adc_b: float | None = None

    @property
    def has_clinical_adc(self) -> bool:
        """Whether thresholds that were set at b = 1000 apply. A map that states no b is taken for a usual one."""
        return self.adc is not None and is_clinical(self.adc_b or CLINICAL_B)


def is_clinical(b: float) -> bool:
    """Whether an ADC from this b-value is comparable with one from b = 1000."""
    return MIN_CLINICAL_B <= b <= MAX_GAUSSIAN_B


def group_shells(b_values: ArrayLike) -> list[Array]:
    """The indices of each shell's volumes, from the lowest b to the highest."""
    order = np.argsort(b_values, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(np.asarray(b_values)[order]) > SHELL_GAP) + 1)


def can_give_adc(b_values: ArrayLike) -> bool:
    return len(group_shells(b_values)) > 1 and bool(np.ptp(b_values) >= MIN_B_SPAN)


def fit_diffusion(series: Image, b_values: ArrayLike) -> Diffusion:
    """The slope of the log signal against b. With two shells it is the mean over directions of -ln(S/S0)/Δb."""
    b_values = np.asarray(b_values, float)
    shells = _gaussian_shells(b_values)
    shell_b = np.array([b_values[shell].mean() for shell in shells])
    counts = np.array([len(shell) for shell in shells])
    signals = np.stack([_geometric_mean(series.data[..., shell]) for shell in shells], axis=-1)
    centred = shell_b - np.average(shell_b, weights=counts)
    slope_weights = (counts * centred / (counts @ centred**2)).astype(np.float32)
    has_signal = (signals > 0).all(axis=-1, keepdims=True)
    adc = -np.log(np.where(has_signal, signals, 1)) @ slope_weights
    trace_shell = 1 + np.abs(shell_b[1:] - CLINICAL_B).argmin()
    return Diffusion(
        adc=series.with_data(np.ascontiguousarray(adc)),
        trace=series.with_data(np.ascontiguousarray(signals[..., trace_shell])),
        b0=series.with_data(np.ascontiguousarray(signals[..., 0])),
        trace_b=float(shell_b[trace_shell]),
        adc_b=float(shell_b[-1]),
    )


def highest_fitted_b(b_values: ArrayLike) -> float:
    """The `adc_b` that `fit_diffusion` would give."""
    b_values = np.asarray(b_values, float)
    return float(b_values[_gaussian_shells(b_values)[-1]].mean())


def _gaussian_shells(b_values: Array) -> list[Array]:
    """The shells up to `MAX_GAUSSIAN_B`, and as few higher ones as an ADC needs."""
    shells = group_shells(b_values)
    while b_values[shells[-1]].mean() > MAX_GAUSSIAN_B and len(shells) > 2:
        if not can_give_adc(b_values[np.concatenate(shells[:-1])]):
            break
        shells.pop()
    return shells


def _geometric_mean(volumes: Array) -> Array:
    """Over the last axis. A value that was rounded or clipped to zero is left out, or it would zero the mean."""
    positive = volumes > 0
    counts = positive.sum(axis=-1, dtype=np.float32)
    logarithms = np.log(np.where(positive, volumes, 1), dtype=np.float32).sum(axis=-1)
    return np.exp(logarithms / np.maximum(counts, 1)) * (counts > 0)
