"""Derive the bundled maps of structures and arterial territories: `python -m training.stroke_maps DATA`.

Structures are the majority of 20 label maps. Territories come from where real infarcts lie together:
SOOP's outlines are factorised into patterns, and the published atlas only gives each pattern its artery's name.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage, sparse
from sklearn.decomposition import NMF

from bidsapp.datasets import stroke_atlas
from bidsapp.datasets.nifti import read_mask, write_image
from bidsapp.imaging.grids import box_grid, resample, smooth
from bidsapp.imaging.heads import STANDARD_GRID
from bidsapp.imaging.image import Array, Image, apply_affine, positions_mm
from bidsapp.workflows.stroke import STRUCTURES, TERRITORIES
from training import label_maps as labels

STRUCTURE_LABELS = {
    "cortex": labels.CORTEX,
    "white_matter": labels.WHITE_MATTER + labels.WHITE_MATTER_LESIONS,
    "basal_ganglia": labels.CAUDATE + labels.PUTAMEN + labels.PALLIDUM,
    "thalamus": labels.THALAMUS,
    "brainstem": labels.BRAINSTEM + labels.VENTRAL_DIENCEPHALON,
    "cerebellum": labels.CEREBELLAR_CORTEX + labels.CEREBELLAR_WHITE_MATTER,
}
STRUCTURE_SIGMA_MM = 1.0

# The left hemisphere is folded onto the right.
HEMISPHERE_GRID = box_grid(np.array([0.0, -112, -72]), np.array([80.0, 80, 88]), 4)
# Every fourth outline is kept out of the map, to test it.
HELD_OUT_STEP = 4
MIN_OUTLINE_ML = 0.3
PATTERN_COUNT = 48
# Outlines are divided by their volume to this power, or the few largest would make all the patterns.
VOLUME_EXPONENT = 0.8
DENSITY_SIGMA_MM = 3
# A wider blur, at this weight, reaches the places that no outline touches.
FALLBACK_SIGMA_MM = 12
FALLBACK_WEIGHT = 0.01


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training.stroke_maps", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with label-maps, soop and reference")
    data = parser.parse_args().data
    structures = structure_map(labels.label_map_paths(data))
    territories = territory_map(split_outlines(data)[0], read_published_territories(data), structures)
    write_image(stroke_atlas.STRUCTURE_MAP, structures)
    write_image(stroke_atlas.TERRITORY_MAP, territories)


def split_outlines(data: Path) -> tuple[list[Path], list[Path]]:
    """SOOP's outlines that make the map, and those that are held out."""
    paths = sorted(data.glob("soop/sub-*/anat/*_mask.nii.gz"))
    held_out = paths[::HELD_OUT_STEP]
    return [path for path in paths if path not in held_out], held_out


def read_published_territories(data: Path) -> Image:
    """The atlas of Liu et al., with the numbers of `TERRITORIES`. Its ventricles become 0."""
    atlas = stroke_atlas.read_labels(data / "reference/arterial-territories.nii.gz")
    numbers, groups = np.loadtxt(data / "reference/arterial-territories.txt", int, delimiter="|", usecols=(0, 3)).T
    territories = np.zeros(numbers.max() + 1, np.uint8)
    # Its groups come in pairs, left and right.
    territories[numbers] = (groups + 1) // 2
    territories[territories > len(TERRITORIES)] = 0
    return atlas.with_data(territories[atlas.data])


def structure_map(paths: Sequence[Path]) -> Image:
    """The commonest structure in each voxel of the template, over these heads and their mirror images."""
    shares = np.zeros((len(STRUCTURES), *STANDARD_GRID.shape), np.float32)
    for path in paths:
        head, to_standard = labels.read_label_map(path)
        for share, name in zip(shares, STRUCTURES, strict=True):
            blurred = smooth(head.with_data(np.isin(head.data, STRUCTURE_LABELS[name])), STRUCTURE_SIGMA_MM)
            share += resample(blurred, STANDARD_GRID, np.linalg.inv(to_standard)).data / len(paths)
    shares = (shares + shares[:, ::-1]) / 2
    # Fluid and the space around the brain take the nearest structure, so that every lesion voxel has one.
    nearest = ndimage.distance_transform_edt(shares.sum(axis=0) < 0.3, return_distances=False, return_indices=True)
    return STANDARD_GRID.with_data((shares.argmax(axis=0)[*nearest] + 1).astype(np.uint8))


def territory_map(outlines: Sequence[Path], published: Image, structures: Image) -> Image:
    """Give each voxel of the template to the artery whose patterns of infarction are densest there."""
    patterns = _lesion_patterns(outlines)
    published_cells = [
        _count_in_cells(positions_mm(published.with_data(published.data == n))) for n in (1, 2, 3, 4)
    ]
    names = (patterns**2 @ np.transpose(published_cells)).argmax(axis=1)

    densities = []
    for number in range(len(TERRITORIES)):
        total = HEMISPHERE_GRID.with_data(patterns[names == number].sum(axis=0).reshape(HEMISPHERE_GRID.shape))
        density = smooth(total, DENSITY_SIGMA_MM).data + FALLBACK_WEIGHT * smooth(total, FALLBACK_SIGMA_MM).data
        # Halfway between counting infarcts and counting arteries alike, or the MCA would take every border.
        densities.append(
            resample(total.with_data(density / np.sqrt(density.sum())), STANDARD_GRID, extend=True).data
        )
    territories = np.argmax(densities, axis=0).astype(np.uint8) + 1
    half = len(territories) // 2
    territories[:half] = territories[: half - 1 : -1]

    # SOOP's grid stops above the lowest cerebellum, and anatomy settles it.
    is_cerebellum = structures.data == list(STRUCTURES).index("cerebellum") + 1
    territories[is_cerebellum] = list(TERRITORIES).index("vertebrobasilar") + 1
    return STANDARD_GRID.with_data(territories)


def _lesion_patterns(outlines: Sequence[Path]) -> Array:
    """Non-negative patterns, (pattern, cell), that add up to the outlines. Each hemisphere is one sample."""
    rows = []
    for path in outlines:
        mask = read_mask(path)
        points_mm = positions_mm(mask)
        for side_mm in (points_mm[points_mm[:, 0] > 0], points_mm[points_mm[:, 0] <= 0]):
            if len(side_mm) * mask.voxel_ml >= MIN_OUTLINE_ML:
                rows.append(sparse.csr_array(_count_in_cells(side_mm)[None] / len(side_mm) ** VOLUME_EXPONENT))
    model = NMF(PATTERN_COUNT, init="nndsvda", random_state=0)
    weights = model.fit_transform(sparse.vstack(rows))
    return model.components_ * weights.sum(axis=0)[:, None]


def _count_in_cells(points_mm: Array) -> Array:
    """How many of (n, 3) points lie in each cell of the flattened `HEMISPHERE_GRID`."""
    folded_mm = np.column_stack([np.abs(points_mm[:, 0]), points_mm[:, 1:]])
    indices = np.rint(apply_affine(np.linalg.inv(HEMISPHERE_GRID.affine), folded_mm)).astype(int)
    cells = np.ravel_multi_index(tuple(indices.T), HEMISPHERE_GRID.shape, mode="clip")
    return np.bincount(cells, minlength=HEMISPHERE_GRID.data.size)


if __name__ == "__main__":
    main()
