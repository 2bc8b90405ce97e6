"""Known changes to a diffusion series, (x, y, z, volume) with b = 0 first, that should not move its core."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import ndimage

from bidsapp.imaging.image import Image


def mirrored(series: Image) -> Image:
    return series.with_data(series.data[::-1])


def smoothed(series: Image, sigma_mm: float) -> Image:
    return series.with_data(ndimage.gaussian_filter(series.data, [*sigma_mm / series.spacing_mm, 0]))


def shifted(series: Image) -> Image:
    """By half a pixel along both axes of the slices."""
    return _each_volume(series, partial(ndimage.shift, shift=(0.5, 0.5, 0), mode="nearest"))


def turned(series: Image, degrees: float) -> Image:
    return _each_volume(series, partial(ndimage.rotate, angle=degrees, reshape=False))


def shaded(series: Image, factor: float) -> Image:
    """The coil is that many times as sensitive at one side of the field of view."""
    gain = factor ** np.linspace(-0.5, 0.5, series.shape[0], dtype=np.float32)
    return series.with_data(series.data * gain[:, None, None, None])


def ghosted(series: Image, share: float) -> Image:
    return series.with_data(series.data + share * np.roll(series.data, series.shape[1] // 2, axis=1))


def moved(series: Image, degrees: float) -> Image:
    """The head turns after the first volume."""
    data = turned(series, degrees).data
    data[..., 0] = series.data[..., 0]
    return series.with_data(data)


def noisy(series: Image, ratio: float) -> Image:
    """Rician noise, as a share of the weighted signal in the head."""
    sigma = ratio * _weighted_level(series)
    real, imaginary = np.random.default_rng(0).normal(0, sigma, (2, *series.data.shape))
    return series.with_data(np.hypot(series.data + real, imaginary).astype(np.float32))


def darkened(series: Image, gain: float, step: int) -> Image:
    """Every `step`th slice of the weighted volumes, counted from the middle, is multiplied by `gain`."""
    data = series.data.astype(np.float32)
    data[:, :, series.shape[2] // 2 % step :: step, 1:] *= gain
    return series.with_data(data)


def clipped(series: Image, ratio: float) -> Image:
    """No weighted value exceeds that many times the weighted signal in the head."""
    data = series.data.astype(np.float32)
    data[..., 1:] = np.minimum(data[..., 1:], ratio * _weighted_level(series))
    return series.with_data(data)


def striped(series: Image, share: float) -> Image:
    """A spike in k-space lays a wave of that share of the weighted signal over every weighted slice."""
    x_mm, y_mm = np.indices(series.shape[:2])[..., None, None] * series.spacing_mm[0]
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, (series.shape[2], 1))
    wave = share * _weighted_level(series) * np.sin(0.45 * x_mm + 0.25 * y_mm + phases)
    is_weighted = np.arange(series.data.shape[3]) > 0
    return series.with_data(np.abs(series.data + wave * is_weighted).astype(np.float32))


def _weighted_level(series: Image) -> float:
    weighted = series.data[..., -1]
    return float(np.median(weighted[weighted > weighted.mean()]))


def _each_volume(series: Image, change: Callable[[np.ndarray], np.ndarray]) -> Image:
    volumes = [change(volume) for volume in np.moveaxis(series.data, -1, 0)]
    return series.with_data(np.maximum(np.stack(volumes, axis=-1), 0))


# These must move the core by at most 10% or 0.5 mL.
MILD = {
    "mirrored": mirrored,
    "smoothed": partial(smoothed, sigma_mm=1),
    "shifted": shifted,
    "turned": partial(turned, degrees=20),
    "shaded": partial(shaded, factor=3),
    "ghosted": partial(ghosted, share=0.05),
    "moved": partial(moved, degrees=3),
}
# These must do the same, or else not pass.
HEAVY = {
    "movedFar": partial(moved, degrees=10),
    "ghostedHard": partial(ghosted, share=0.3),
    "noisy": partial(noisy, ratio=0.25),
    "banded": partial(darkened, gain=0.6, step=2),
    "dropped": partial(darkened, gain=0, step=12),
    "clipped": partial(clipped, ratio=1.4),
    "shadedHard": partial(shaded, factor=12),
    "blurred": partial(smoothed, sigma_mm=2.5),
    "striped": partial(striped, share=0.3),
}


def is_unmoved(core_ml: float, clean_ml: float) -> bool:
    return abs(core_ml - clean_ml) <= max(0.1 * clean_ml, 0.5)
