"""Volumes of a diffusion series that are not what their b-values say."""

import numpy as np

from bidsapp.imaging.diffusion import MIN_B_SPAN, can_give_adc, group_shells
from bidsapp.imaging.image import Array, Image, correlation

SAMPLED_VOXELS = 5000
# A scanner's own ADC map agrees this well with one that is fitted to the same volumes.
MIN_ADC_CORRELATION = 0.9
# In log signal. The weakest weighting that gives an ADC takes twice this off a brain.
MIN_ATTENUATION = 0.1


def find_odd_volumes(series: Image, b_values: Array) -> dict[int, str]:
    """What each odd volume is, by its index. The b-values must be able to give an ADC."""
    has_signal = series.data.max(axis=(0, 1, 2)) > 0
    odd = dict.fromkeys(np.flatnonzero(~has_signal).tolist(), "blank")
    kept = np.flatnonzero(has_signal)
    if not can_give_adc(b_values[kept]):
        return odd
    signals = _sample_head(series, kept, b_values)
    if not len(signals):
        return odd
    if (index := _find_adc_map(signals, b_values[kept])) is not None:
        odd[int(kept[index])] = "an ADC map"
        kept, signals = np.delete(kept, index), np.delete(signals, index, axis=1)
    return odd | {int(kept[index]): kind for index, kind in _find_mislabelled(signals, b_values[kept]).items()}


def _sample_head(series: Image, volumes: Array, b_values: Array) -> Array:
    """(voxels, volumes) of positive signals, from where the least weighted volumes are brighter than air."""
    least_weighted = volumes[group_shells(b_values[volumes])[0]]
    brightness = series.data[..., least_weighted].mean(axis=3)
    voxels = np.argwhere(brightness >= brightness.mean())
    x, y, z = voxels[:: max(len(voxels) // SAMPLED_VOXELS, 1)].T
    signals = series.data[x, y, z][:, volumes].astype(float)
    return signals[(signals > 0).all(axis=1)]


def _find_adc_map(signals: Array, b_values: Array) -> int | None:
    """The volume that looks like the ADC of the others, and more so than like the rest of its own shell."""
    logarithms = np.log(signals)
    correlations = {}
    for number, shell in enumerate(group_shells(b_values)):
        for index in shell:
            others = np.arange(len(b_values)) != index
            peers = shell[shell != index]
            # CSF is bright at b = 0 too, and a lone such volume has no peer to be told by.
            if (number == 0 and not len(peers)) or not can_give_adc(b_values[others]):
                continue
            adc = logarithms @ ((b_values[others].mean() - b_values) * others)  # up to a factor
            like_adc = correlation(signals[:, index], adc)
            like_peers = correlation(signals[:, index], signals[:, peers].sum(axis=1))
            if like_adc > max(MIN_ADC_CORRELATION, like_peers):
                correlations[int(index)] = like_adc
    return max(correlations, key=correlations.__getitem__, default=None)


def _find_mislabelled(signals: Array, b_values: Array) -> dict[int, str]:
    """Unweighted volumes among the weighted ones, and the reverse."""
    lowest = group_shells(b_values)[0]
    levels = np.median(np.log(signals), axis=0)
    attenuation = np.median(levels[lowest]) - levels
    is_listed_weighted = b_values >= b_values.min() + MIN_B_SPAN
    is_weighted = is_listed_weighted & (attenuation >= MIN_ATTENUATION)
    odd = dict.fromkeys(np.flatnonzero(is_listed_weighted & ~is_weighted).tolist(), "unweighted")
    if is_weighted.any():
        is_dark = levels[lowest] < levels[is_weighted].max() + MIN_ATTENUATION
        odd |= dict.fromkeys(lowest[is_dark].tolist(), "weighted")
    return odd
