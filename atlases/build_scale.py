"""The pictured scale of sulci: Colin 27 painted as a T2w, with less and less fluid. `build.py` calls this."""

from pathlib import Path

import numpy as np

from bidsapp.datasets.atlas_heads import load_heads, reference_head
from bidsapp.datasets.atlases import REFERENCE_SET, find_atlas
from bidsapp.datasets.files import write_json
from bidsapp.datasets.nifti import read_image, read_mask, write_image
from bidsapp.datasets.sulcal_scale import INDICES, SLICE_GRID, SLICES, TISSUE_LEVEL
from bidsapp.imaging.cerebrum import find_regions
from bidsapp.imaging.grids import resample, smooth
from bidsapp.imaging.heads import BRAIN_CENTRE_MM
from bidsapp.imaging.image import Image
from bidsapp.imaging.sulci import measure_sulci
from bidsapp.simulation.swelling import TISSUE_LEVELS, Protocol, thick_slices
from bidsapp.workflows.swelling.anatomy import find_anatomy
from bidsapp.workflows.swelling.biomarkers import CorrectedScan

# Colin's intensities of CSF, grey and white matter, over his brain's median.
T1W_LEVELS = (0.4, 0.86, 1.22)
# The share of fluid that each step takes from every voxel, so that thin sulci close first. The first step adds.
REMOVED_SHARES = (-0.3, 0, 0.15, 0.32, 0.7)
PROTOCOL = Protocol(pixel_mm=1, slice_mm=5, span_mm=170)


def write_scale(t1w_path: Path, brain_path: Path) -> None:
    affine = (t1w := read_image(t1w_path)).affine.copy()
    affine[:3, 3] -= BRAIN_CENTRE_MM  # a scanner puts it at its origin
    t1w = Image(t1w.data / np.median(t1w.data[read_mask(brain_path).data]), affine)
    heads = list(load_heads(find_atlas(REFERENCE_SET)).values())
    brain = smooth(find_anatomy({"T1w": t1w}, heads).brain("T1w"), 0.7)

    slices, indices = [], []
    for removed in REMOVED_SHARES:
        t2w = thick_slices(_painted(t1w, brain, removed), PROTOCOL)
        anatomy = find_anatomy({"T2w": t2w}, heads)
        regions = find_regions(anatomy.vote.brain, anatomy.vote.ventricles, reference_head().t1w)
        scan = CorrectedScan.of("T2w", anatomy.views["T2w"], anatomy.brain("T2w"))
        sulci = measure_sulci(scan.fluid, scan.region(regions.band), scan.region(regions.white_matter))
        indices.append(round(sulci.index_percent() or 0, 1))
        plane = resample(t2w, SLICE_GRID, anatomy.placement.to_scan).data
        slices.append(np.rint(TISSUE_LEVEL * plane / np.median(t2w.data[scan.brain.data])).clip(0, 255))
    write_image(SLICES, SLICE_GRID.with_data(np.stack(slices, axis=-1).astype(np.uint8)))
    write_json(INDICES, {"sulcal_index": indices})


def _painted(t1w: Image, brain: Image, removed: float) -> Image:
    in_fluid, in_grey, in_white = TISSUE_LEVELS["T2w"]
    fluid = np.interp(t1w.data, T1W_LEVELS[:2], (1, 0))
    fluid = np.clip(np.minimum(fluid - removed, 2 * fluid), 0, 1)
    # The ventricles narrow, but keep pure fluid.
    is_deep = smooth(brain, 12).data > 0.97
    fluid = np.where(is_deep, fluid / (1 - max(removed, 0)), fluid)
    tissue = np.interp(t1w.data, T1W_LEVELS[1:], (in_grey, in_white))
    inside = tissue + fluid * (in_fluid - tissue)
    return t1w.with_data(brain.data * inside + (1 - brain.data) * t1w.data * 0.8)
