"""One time point's maps and masks, ready for its tissue to be classified."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bidsapp.datasets.diffusion import read_diffusion
from bidsapp.datasets.nifti import read_grid, read_image, read_mask
from bidsapp.errors import DataError, naming
from bidsapp.fate.follow_up import place_outline
from bidsapp.imaging.diffusion import Diffusion
from bidsapp.imaging.grids import resample
from bidsapp.imaging.image import Image
from bidsapp.imaging.rodent_scale import true_size
from bidsapp.workflows.contract import Visit
from bidsapp.workflows.rodent import CORE, MINUTES, MISMATCH, NORMAL, TYPE_NAMES, RodentOptions
from bidsapp.workflows.rodent.checks import check_brain
from bidsapp.workflows.rodent.head import Head, keep_slices, locate_head
from bidsapp.workflows.rodent.perfusion import Flow, Perfusion
from bidsapp.workflows.rodent.select import BRAIN_MASK, GIVEN_TYPES, LESION_MASK, USER_MASKS, VENTRICLES_MASK
from bidsapp.workflows.rodent.tissue import TissueTypes, classify_tissue


@dataclass(frozen=True)
class TimePoint:
    """`grid` has the DWI's own header. All other images lie on that grid at true size."""

    visit: Visit
    grid: Image
    head: Head
    # The part of the head's brain that is analysed.
    brain: Image
    diffusion: Diffusion
    flow: Flow
    # The user's masks and tissue types, by role.
    drawn: Mapping[str, Image]
    noise_ratio: float
    # What was converted as the DWI was read.
    notes: Sequence[str]

    @property
    def is_baseline(self) -> bool:
        minutes = self.visit.facts[MINUTES]
        return minutes is not None and minutes < 0

    def tissue_types(self, occluded: str = "none", use_flow: bool = True) -> TissueTypes:
        """Classify the tissue, against the hemisphere opposite `occluded` or else the one that looks healthier.

        A user's ventricles are kept out with the CSF. Their tissue types replace ours; else their lesion
        replaces the core.
        """
        assert self.diffusion.adc is not None
        maps = {"adc": self.diffusion.adc}
        if use_flow and self.flow.cbf:
            maps["cbf"] = self.flow.cbf
        brain = tissue = self.brain
        if VENTRICLES_MASK in self.drawn:
            tissue = brain.with_data(brain.data & ~self.drawn[VENTRICLES_MASK].data)
        types = classify_tissue(maps, tissue, self.head.midline, occluded)
        labels = types.labels.data
        if GIVEN_TYPES in self.drawn:
            labels = self.drawn[GIVEN_TYPES].data * brain.data
        elif LESION_MASK in self.drawn:
            others = np.minimum(labels, MISMATCH if "cbf" in maps else NORMAL)
            labels = np.where(self.drawn[LESION_MASK].data & brain.data, CORE, others)
        return replace(types, labels=brain.with_data(labels.astype(np.uint8)))


def read_time_point(
    visit: Visit, perfusion: Callable[[], Perfusion], reference: Head | None, options: RodentOptions
) -> TimePoint:
    """Read a visit's scans, find its brain and align it to the `reference`, if there is one yet."""
    source = next(iter(visit.scans.values()))
    diffusion, notes = read_diffusion(visit.scans, true_size)
    assert diffusion.adc is not None
    grid = read_grid(source.path)
    drawn = {role: read_drawn(visit.scans[role].path, grid) for role in USER_MASKS if role in visit.scans}
    if GIVEN_TYPES in visit.scans:
        drawn[GIVEN_TYPES] = _read_types(visit.scans[GIVEN_TYPES].path, grid)
    with naming(source.path):
        head = locate_head(diffusion, drawn.get(BRAIN_MASK), reference)
        brain = keep_slices(head.brain, options.slice_ranges(), source)
        noise_ratio = check_brain(diffusion.adc, brain, head.midline)
    flow = perfusion().flow(grid, brain)
    return TimePoint(visit, grid, head, brain, diffusion, flow, drawn, noise_ratio, notes)


def read_drawn(path: Path, grid: Image) -> Image:
    """Read a user's mask onto the DWI's grid at true size, however either header is scaled."""
    everywhere = true_size(grid.with_data(np.ones(grid.shape, bool)))
    return place_outline(true_size(read_mask(path), grid), everywhere, path)[0]


def _read_types(path: Path, grid: Image) -> Image:
    """Read a user's tissue types like `read_drawn`. Each voxel gets the type that covers most of it."""
    given = true_size(read_image(path), grid)
    labels = np.round(given.data, 2)  # scaled integers do not bring whole numbers back exactly
    if unknown := set(np.unique(labels).tolist()) - {0, *TYPE_NAMES}:
        raise DataError(f"{path}: holds {max(unknown):g}, but the tissue types are 1 normal, 2 mismatch, 3 core")
    tissue = read_drawn(path, grid)
    shares = [resample(given.with_data(labels == label), tissue).data for label in TYPE_NAMES]
    return tissue.with_data(np.take(list(TYPE_NAMES), np.argmax(shares, axis=0)) * tissue.data)
