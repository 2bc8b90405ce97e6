"""Spoiled slices of diffusion images, repaired from the shell's other volumes or else from the next slices."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from bidsapp.imaging import slices
from bidsapp.imaging.diffusion import CLINICAL_B, Diffusion, group_shells
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.slices import Fault

# In log signal. Anisotropy alone sets one direction's slice up to 0.18 from the others', at b = 1500.
MIN_PEER_OFFSET = 0.2
# Of the slice's width. Motion takes more signal from one part of a slice than from another.
GAIN_BLUR_SHARE = 1 / 16
# Above free water's; the rest is noise.
MAX_ADC_MM2_S = 4e-3


@dataclass(frozen=True)
class SliceRepair:
    series: Image
    # What other volumes of the same b-value made good.
    restored: list[Fault]
    # By b-value: what no other volume shows, so that the next slices had to stand in.
    estimated: dict[float, list[Fault]]


def repair_series(series: Image, b_values: Array) -> SliceRepair:
    """A series without faults is returned as it is."""
    stack, shells = slices.to_stack(series).astype(np.float32), group_shells(b_values)
    tissue = slices.find_tissue(stack[..., shells[-1]].mean(axis=3))
    restored: list[Fault] = []
    estimated: dict[float, list[Fault]] = {}
    for shell in shells:
        volumes = stack[..., shell]
        from_peers = _restore_from_peers(volumes, tissue)
        restored += from_peers
        mean = volumes.mean(axis=3)
        repaired, faults = _repair_volume(mean, tissue)
        if faults:
            estimated[float(b_values[shell].mean())] = faults
            is_changed = (repaired != mean).any(axis=(1, 2))
            volumes[is_changed] = _with_mean(volumes[is_changed], repaired[is_changed])
        if faults or from_peers:
            stack[..., shell] = volumes
    return SliceRepair(slices.from_stack(stack, series) if restored or estimated else series, restored, estimated)


def repair_ready(diffusion: Diffusion) -> tuple[Diffusion, dict[str, list[Fault]]]:
    """Images that a scanner derived, and their faults under `trace`, `b0` and `adc`."""
    images = {name: image for name in ("trace", "b0", "adc") if (image := getattr(diffusion, name))}
    stacks = {name: slices.to_stack(image) for name, image in images.items()}
    weighted = stacks["trace"] if "trace" in stacks else (stacks["adc"] > 0).astype(np.float32)
    tissue = slices.find_tissue(weighted)
    faults = {}
    for name in stacks:
        if name == "adc":
            stacks[name], faults[name] = _repair_adc(stacks[name], weighted, tissue, diffusion.adc_b or CLINICAL_B)
        else:
            stacks[name], faults[name] = _repair_volume(stacks[name], tissue)
    faults = {name: each for name, each in faults.items() if each}
    repaired = {name: slices.from_stack(stacks[name], images[name]) for name in faults}
    trace, b0, adc = ((images | repaired).get(name) for name in ("trace", "b0", "adc"))
    return replace(diffusion, trace=trace, b0=b0, adc=adc), faults


def _repair_volume(stack: Array, tissue: Array) -> tuple[Array, list[Fault]]:
    filled, lost = slices.fill_dropped(stack, tissue)
    offsets, uneven = slices.find_offsets(filled, tissue)
    return filled * np.exp(-offsets)[:, None, None], lost + uneven


def _repair_adc(adc: Array, trace: Array, tissue: Array, b: float) -> tuple[Array, list[Fault]]:
    """A gain on a slice of the trace, or of the b = 0 image that the two imply, adds a constant to its ADC."""
    adc, lost = slices.fill_dropped(adc, tissue)
    trace, _ = slices.fill_dropped(trace, tissue)
    trace_offsets, _ = slices.find_offsets(trace, tissue)
    b0_offsets, _ = slices.find_offsets(trace * np.exp(b * np.minimum(adc, MAX_ADC_MM2_S)), tissue)
    excess = b0_offsets - trace_offsets
    # Where both have the same gain, the ADC is right as it is.
    excess[np.abs(excess) < slices.MIN_BANDING] = 0
    repaired = (adc - excess[:, None, None] / np.float32(b)) * (adc != 0)
    return repaired, lost + slices.list_faults(dark=excess < 0, bright=excess > 0)


def _restore_from_peers(volumes: Array, tissue: Array) -> list[Fault]:
    """Repair, in place, the slices of a shell's volumes that another of them has intact."""
    if volumes.shape[3] == 1:
        return []
    is_dropped = slices.find_dropped(volumes, tissue)
    is_copy = _tell_copies(volumes, slices.find_copies(volumes, tissue))
    offsets = _peer_offsets(volumes, tissue, is_dropped | is_copy)
    kinds = {
        "dropped": is_dropped,
        "duplicated": is_copy,
        "dark": offsets < -MIN_PEER_OFFSET,
        "bright": offsets > MIN_PEER_OFFSET,
    }
    is_spoiled = np.any(list(kinds.values()), axis=0)
    is_restorable = is_spoiled & ~is_spoiled.all(axis=1, keepdims=True)
    for index, position in np.argwhere(is_restorable):
        own, peers = volumes[index, ..., position], volumes[index][..., ~is_spoiled[index]].mean(axis=2)
        is_lost = is_dropped[index, position] or is_copy[index, position]
        own[...] = peers if is_lost else _match_brightness(own, peers)
    faults = []
    for position in np.flatnonzero(is_restorable.any(axis=0)):
        faults += slices.list_faults(**{kind: (each & is_restorable)[:, position] for kind, each in kinds.items()})
    return faults


def _tell_copies(volumes: Array, repeats_previous: Array) -> Array:
    """Of each two equal slices, the one that is less like the other volumes in its place."""
    is_copy = np.zeros_like(repeats_previous)
    for index, position in np.argwhere(repeats_previous):
        pair = np.array([index - 1, index])
        errors = np.abs(volumes[pair][..., position] - volumes[pair].mean(axis=3)).sum(axis=(1, 2))
        is_copy[pair[errors.argmax()], position] = True
    # A slice that is repeated in every volume has no peer to be told by.
    return is_copy & ~repeats_previous.all(axis=1, keepdims=True)


def _peer_offsets(volumes: Array, tissue: Array, is_lost: Array) -> Array:
    """Each slice's log signal over the same slice's in the middle volume, (slices, volumes); NaN if unknown."""
    sampled = slices.thin_out(volumes)
    relative = slices.log_signal(sampled) - slices.log_signal(sampled.mean(axis=3, keepdims=True))
    levels = np.where(is_lost, np.nan, slices.slice_medians(relative, tissue))
    for row in levels:
        if len(known := row[np.isfinite(row)]):
            # Of two volumes the brighter is right, since motion only takes signal away.
            row -= np.quantile(known, 0.5, method="higher")
    return levels


def _match_brightness(own: Array, peers: Array) -> Array:
    """A slice with its own detail, and with the peers' smooth level."""
    level, wanted = (ndimage.gaussian_filter(each, GAIN_BLUR_SHARE * max(own.shape)) for each in (own, peers))
    return np.divide(own * wanted, level, out=peers.copy(), where=level > 0)


def _with_mean(volumes: Array, mean: Array) -> Array:
    """The volumes, each in its old proportion to the others, with a new mean."""
    old = volumes.mean(axis=3, keepdims=True)
    return mean[..., None] * np.divide(volumes, old, out=np.ones_like(volumes), where=old > 0)
