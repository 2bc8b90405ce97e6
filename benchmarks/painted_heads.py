"""Heads with known truth, painted from SynthSeg's label maps. None of them is an atlas head."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bidsapp.datasets.stroke_atlas import read_labels
from bidsapp.imaging.grids import smooth
from bidsapp.imaging.image import Array, Image, positions_mm
from bidsapp.imaging.labelling import enclose
from bidsapp.imaging.masks import depth_mm
from training.label_maps import FIRST_OUTSIDE_BRAIN, FLUID, WHITE_MATTER

VENTRICLES = (4, 5, 14, 15, 43, 44)
WHITE = (*WHITE_MATTER, 7, 16, 28, 46, 60)
SCALP, BONE, MARROW, EYES = 511, 515, 516, (506, 530)
# Intensities of fluid, grey matter, white matter, scalp, bone, marrow and other soft tissue.
PAINTS = {
    ("T1w", True): (0.35, 0.88, 1.2, 1.7, 0.12, 0.9, 0.75),
    ("T2w", True): (2.7, 1.12, 0.82, 1.4, 0.1, 0.7, 0.55),
    ("T1w", False): (0.45, 1.08, 0.85, 1.7, 0.35, 0.5, 0.9),
    ("T2w", False): (1.9, 0.9, 1.25, 0.7, 0.1, 0.2, 0.4),
}
# Where the skull's vault begins, under the middle of the brain.
VAULT_FROM_MM = -15


@dataclass(frozen=True)
class Age:
    # Over an adult's length.
    size: float
    # Of the bone, and of the scalp on it. None keeps the adult's own.
    layers_mm: tuple[float, float] | None
    is_myelinated: bool = True


AGES = {"adult": Age(1, None), "child": Age(0.9, (3.5, 4)), "newborn": Age(0.68, (2, 4), is_myelinated=False)}


@dataclass(frozen=True)
class PaintedHead:
    """Images at about 1 mm, with the middle of the brain at the origin."""

    labels: Image
    brain: Image
    age: Age

    @classmethod
    def read(cls, path: Path, age: Age = AGES["adult"]) -> "PaintedHead":
        labels = read_labels(path)
        is_inside = (labels.data > 0) & (labels.data < FIRST_OUTSIDE_BRAIN)
        affine = labels.affine.copy()
        affine[:3, 3] -= positions_mm(labels.with_data(is_inside)).mean(axis=0)
        labels = Image(labels.data, affine)
        brain = enclose(labels.with_data(is_inside & ~np.isin(labels.data, FLUID)))
        if age.layers_mm:
            labels = _with_vault(labels, is_inside, *age.layers_mm)
        shrunk = np.diag([age.size] * 3 + [1]) @ affine
        return cls(Image(labels.data, shrunk), Image(brain.data, shrunk), age)

    def fluid(self, narrowed_mm: float = 0) -> tuple[Image, Image]:
        """The share of each voxel that is ventricular and other CSF, with every wall moved in by that much."""
        is_ventricle = np.isin(self.labels.data, VENTRICLES)
        is_other = np.isin(self.labels.data, FLUID) & ~is_ventricle
        ventricles, other = (_narrowed(self.labels.with_data(m), narrowed_mm) for m in (is_ventricle, is_other))
        return ventricles, other

    def paint(self, contrast: str, narrowed_mm: float = 0) -> Image:
        fluid, grey, white, scalp, bone, marrow, soft = PAINTS[contrast, self.age.is_myelinated]
        labels = self.labels.data
        kinds = [np.isin(labels, each) for each in (0, (*WHITE, *VENTRICLES), SCALP, BONE, MARROW, EYES)]
        solid = np.select(
            [*kinds, labels < FIRST_OUTSIDE_BRAIN], [0, white, scalp, bone, marrow, fluid, grey], soft
        )
        share = sum(each.data for each in self.fluid(narrowed_mm))
        return self.labels.with_data((solid + share * (fluid - solid)).astype(np.float32))


def _narrowed(space: Image, by_mm: float) -> Image:
    if not by_mm:
        return space.with_data(space.data.astype(np.float32))
    depth = smooth(space.with_data(depth_mm(space)), 0.5).data
    return space.with_data(np.clip(depth - by_mm, 0, 1) * space.data)


def _with_vault(labels: Image, is_inside: Array, bone_mm: float, scalp_mm: float) -> Image:
    """The labels with a child's thin skull and scalp. The face stays an adult's."""
    height_mm = depth_mm(labels.with_data(~is_inside))
    x, y, z = np.indices(labels.shape, sparse=True)
    above_mm = sum(step * index for step, index in zip(labels.affine[2], (x, y, z, 1), strict=True))
    # Under the vault the layers thicken, until they meet the adult's.
    slack_mm = np.maximum(VAULT_FROM_MM - above_mm, 0) / 2
    layers = np.select([height_mm <= bone_mm, height_mm <= bone_mm + scalp_mm], [BONE, SCALP], 0)
    is_repainted = ~is_inside & ((slack_mm == 0) | (height_mm > bone_mm + scalp_mm + slack_mm))
    return labels.with_data(np.where(is_repainted, layers, labels.data))
