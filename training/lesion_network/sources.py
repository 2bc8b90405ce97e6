"""The data that training draws on, converted once to arrays that are quick to sample."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from bidsapp.datasets.atlas_heads import reference_head
from bidsapp.datasets.nifti import read_grid, read_mask, read_series
from bidsapp.imaging.diffusion import fit_diffusion
from bidsapp.imaging.epi_mask import find_brain
from bidsapp.imaging.grids import box_grid, resample, smooth
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.lesion_inputs import tissue_adc
from bidsapp.imaging.standard_space import register_to_template, tissue_fraction
from training import label_maps as labels

# Heads are stored as shares of these classes, on a 1 mm grid in standard space.
CLASSES = {
    "fluid": labels.FLUID,
    "cortex": labels.CORTEX,
    "white": labels.WHITE_MATTER,
    "nuclei": labels.THALAMUS + labels.CAUDATE,
    "putamen": labels.PUTAMEN,
    "pallidum": labels.PALLIDUM,
    "brainstem": labels.BRAINSTEM + labels.VENTRAL_DIENCEPHALON + labels.CEREBELLAR_WHITE_MATTER,
    "cerebellum": labels.CEREBELLAR_CORTEX,
    "leukoaraiosis": labels.WHITE_MATTER_LESIONS,
    "choroid": labels.CHOROID_PLEXUS,
}
CLASS_GRID = box_grid(np.array([-84.0, -120, -84]), np.array([84.0, 86, 96]), 1)
# With this blur, the value at one point stands for a 2 mm voxel around it.
VOXEL_SIGMA_MM = 0.7
MAKERS = ("canon", "philips", "siemens", "uih")


@dataclass(frozen=True)
class Volunteer:
    maker: str
    b0: Image
    trace: Image
    brain: Image
    tissue: Image
    to_standard: Array
    # b × ADC of the tissue.
    decay: float


@dataclass(frozen=True)
class Sources:
    """`data` holds `label-maps`, `soop` and the volunteers. The converted arrays are kept in `cache`."""

    data: Path
    cache: Path

    @cached_property
    def heads(self) -> Array:
        """Each class's share of each voxel, in 255ths: (head, x, y, z, class)."""
        path = self.cache / "heads.npy"
        if not path.exists():
            _save(path, np.stack([_class_shares(each) for each in labels.label_map_paths(self.data)]))
        return np.load(path, mmap_mode="r")

    @cached_property
    def outline_grid(self) -> Image:
        return read_grid(self._outline_paths[0])

    @cached_property
    def outlines(self) -> Array:
        """SOOP's outlines on `outline_grid`, each flattened and packed into bits."""
        path = self.cache / "outlines.npy"
        if not path.exists():
            _save(path, np.stack([np.packbits(read_mask(each).data) for each in self._outline_paths]))
        return np.load(path, mmap_mode="r")

    @cached_property
    def volunteers(self) -> list[Volunteer]:
        return [_read_volunteer(path) for path in sorted(self.data.glob("volunteer*/sub-*/dwi/*_dwi.nii.gz"))]

    @property
    def _outline_paths(self) -> list[Path]:
        return sorted(self.data.glob("soop/sub-*/anat/*_mask.nii.gz"))


def maker_of(participant_id: str) -> str:
    """The volunteers' labels start with their scanner's maker. Toshiba's scanners are now Canon's."""
    label = participant_id.removeprefix("sub-").replace("toshiba", "canon")
    return next(maker for maker in MAKERS if label.startswith(maker))


def _class_shares(path: Path) -> Array:
    head, to_standard = labels.read_label_map(path)
    shares = []
    for numbers in CLASSES.values():
        blurred = smooth(head.with_data(np.isin(head.data, numbers)), VOXEL_SIGMA_MM)
        share = resample(blurred, CLASS_GRID, np.linalg.inv(to_standard))
        shares.append(np.rint(255 * share.data).astype(np.uint8))
    return np.stack(shares, axis=-1)


def _read_volunteer(path: Path) -> Volunteer:
    b_values = np.loadtxt(path.with_name(path.name.replace(".nii.gz", ".bval")))
    diffusion = fit_diffusion(read_series(path), b_values)
    assert diffusion.trace and diffusion.adc and diffusion.b0
    brain = find_brain(diffusion.trace)
    tissue = tissue_fraction(diffusion.trace, diffusion.adc, brain)
    fit = register_to_template(tissue, brain, reference_head())
    decay = float(b_values.max()) * tissue_adc(diffusion.adc, brain)
    return Volunteer(maker_of(path.name), diffusion.b0, diffusion.trace, brain, tissue, fit.to_standard, decay)


def _save(path: Path, array: Array) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial.npy")
    np.save(partial, array)
    partial.replace(path)
