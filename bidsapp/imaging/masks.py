"""Morphology in millimetres. The edge of the field of view is not an edge of the mask."""

import numpy as np
from scipy import ndimage

from bidsapp.imaging.grids import bounding_box, crop, uncrop
from bidsapp.imaging.image import Array, Image


def depth_mm(mask: Image) -> Array:
    """The distance from each voxel of a mask to the nearest voxel outside it."""
    if mask.data.all():
        return np.full(mask.shape, np.inf)
    depth = np.zeros(mask.shape)
    if mask.data.any():
        # The nearest voxel outside lies within one voxel of the mask's box.
        box = bounding_box(mask, mask.spacing_mm.min())
        depth[box] = ndimage.distance_transform_edt(mask.data[box], sampling=mask.spacing_mm)
    return depth


def erode(mask: Image, radius_mm: float) -> Image:
    return mask.with_data(depth_mm(mask) > radius_mm)


def dilate(mask: Image, radius_mm: float) -> Image:
    if not mask.data.any():
        return mask
    box = bounding_box(mask, radius_mm)
    part = crop(mask, box)
    return uncrop(part.with_data(depth_mm(part.with_data(~part.data)) <= radius_mm), box, mask)


def close(mask: Image, radius_mm: float) -> Image:
    return erode(dilate(mask, radius_mm), radius_mm)


def largest_component(mask: Image) -> Image:
    labels, count = ndimage.label(mask.data)
    if count == 0:
        return mask
    return mask.with_data(labels == np.bincount(labels.ravel())[1:].argmax() + 1)


def parts_with(mask: Image, seeds: Array, min_ml: float) -> Image:
    """The connected parts of a mask whose seeds have at least that volume."""
    labels, count = ndimage.label(mask.data)
    seeded = np.bincount(labels[seeds & mask.data], minlength=count + 1)
    is_kept = (seeded > 0) & (seeded * mask.voxel_ml >= min_ml)
    return mask.with_data(is_kept[labels])


def slices_with(brain: Image, *masks: Image) -> Image:
    """The brain in the slices that the masks touch; all of it if they are empty."""
    marked = np.any([mask.data for mask in masks], axis=0)
    touched = marked.any(axis=tuple({0, 1, 2} - {brain.slice_axis}), keepdims=True)
    return brain.with_data(brain.data & touched) if marked.any() else brain


def fill_holes(mask: Image) -> Image:
    """Fill what the mask encloses within a slice, so that holes cut open by the end slices count too."""
    gaps = label_pieces(mask.with_data(mask.data == 0))
    is_filled = np.ones(gaps.max() + 1, bool)
    for axis in {0, 1, 2} - {mask.slice_axis}:
        is_filled[gaps.take([0, -1], axis)] = False
    is_filled[0] = True
    return mask.with_data(is_filled[gaps])


def label_pieces(mask: Image) -> Array:
    """A number from 1 for each connected part of each slice."""
    neighbours = ndimage.generate_binary_structure(3, 1)
    np.moveaxis(neighbours, mask.slice_axis, 0)[[0, 2]] = False
    return ndimage.label(mask.data, neighbours)[0]


def otsu_threshold(values: Array) -> float:
    """The intensity that best splits values in two (Otsu 1979), ignoring the brightest half percent."""
    counts, edges = np.histogram(values, 256, (float(values.min()), float(np.percentile(values, 99.5))))
    share = np.cumsum(counts) / counts.sum()
    moment = np.cumsum(counts * np.arange(256)) / counts.sum()
    between = (moment[-1] * share - moment) ** 2 / np.maximum(share * (1 - share), 1e-12)
    return float(edges[between.argmax() + 1])


def foreground(image: Image) -> Image:
    """The imaged object: what is brighter than the air around it, with its holes filled."""
    root = np.sqrt(np.maximum(image.data, 0))  # bright fat or CSF must not set the threshold
    return largest_component(fill_holes(image.with_data(root > otsu_threshold(root))))
