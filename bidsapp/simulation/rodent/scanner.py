"""Raw DWI and continuous ASL of a simulated rat, at the protocol of Shen et al. 2005."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from bidsapp.datasets.files import write_json, write_text
from bidsapp.datasets.nifti import write_image
from bidsapp.datasets.tables import write_table
from bidsapp.imaging.asl import PER_100_G_MIN, Labelling
from bidsapp.imaging.image import Array, Image
from bidsapp.simulation.rodent.anatomy import Rat, State

# Eight coronal slices.
SHAPE, SPACING_MM = (128, 8, 128), np.array([0.2, 1.5, 0.2])
LAYERS_PER_SLICE = 3
B_VALUES = (10, 1270, 1270, 1270)
B_VECTORS = "0 1 0 0\n0 0 1 0\n0 0 0 1\n"
PAPER_PAIRS_PER_RUN = 38
# At the top of the brain. The coil's sensitivity halves over `COIL_MM` from there.
PEAK_SIGNAL, DWI_SNR, ASL_SNR, COIL_MM = 4000, 60, 60, 7.0
ASL_SIDECAR = {
    "ArterialSpinLabelingType": "CASL",
    "MagneticFieldStrength": 4.7,
    "MRAcquisitionType": "2D",
    "EchoTime": 0.02,
    "RepetitionTimePreparation": 2.0,
    "LabelingDuration": 1.8,
    "LabelingEfficiency": Labelling.labeling_efficiency,
    "PostLabelingDelay": 0,
    # All slices are read as the labelling ends, so none of the label has decayed.
    "SliceTiming": [0.0] * SHAPE[1],
    "SliceEncodingDirection": "j",
    "BackgroundSuppression": False,
    "M0Type": "Absent",
}


@dataclass(frozen=True)
class TimePoint:
    """A rat in the scanner. Each slice averages several layers of `state`, which has them on its last axis."""

    state: State
    sensitivity: Array

    def image(self, layers: Array) -> Image:
        affine = np.diag([*SPACING_MM, 1])
        affine[:3, 3] = -SPACING_MM * (np.array(SHAPE) - 1) / 2
        return Image(layers.mean(axis=-1, dtype=np.float32), affine)

    def mask(self, layers: Array) -> Image:
        share = self.image(layers)
        return share.with_data(share.data > 0.5)

    def acquire(self, weightings: list[Array], repeats: int, snr: float, random: np.random.Generator) -> Image:
        """A series of 16-bit magnitude images: the tissue's signal under each weighting in turn."""
        clean = [self.image(self.state.signal * self.sensitivity * each) for each in weightings]
        volumes = np.stack([each.data for each in clean] * repeats, axis=-1)
        noise = random.standard_normal((2, *volumes.shape), np.float32) / np.float32(snr)
        return clean[0].with_data(np.rint(PEAK_SIGNAL * np.hypot(volumes + noise[0], noise[1])).astype(np.int16))


def position_rat(rat: Rat, minutes: float, angles_degrees: Array, shift_mm: Array) -> TimePoint:
    """The head is pitched, rolled and turned by the three angles, under a coil that stays where it is."""
    indices = np.indices((*SHAPE, LAYERS_PER_SLICE), np.float32)
    indices[1] += (indices[3] + 0.5) / LAYERS_PER_SLICE - 0.5
    points_mm = ((indices[:3].T - (np.array(SHAPE) - 1) / 2) * SPACING_MM).astype(np.float32)
    x, y, z = points_mm.T
    sensitivity = 0.5 ** ((np.sqrt(0.5 * x**2 + 0.5 * y**2 + (z - 10) ** 2) - 5) / COIL_MM)
    rotation = Rotation.from_euler("xyz", angles_degrees, degrees=True).as_matrix()
    return TimePoint(rat.state(((points_mm - shift_mm) @ rotation).T.astype(np.float32), minutes), sensitivity)


def write_dwi(folder: Path, stem: str, point: TimePoint, random: np.random.Generator) -> None:
    series = point.acquire([np.exp(-b * point.state.adc_mm2_s) for b in B_VALUES], 1, DWI_SNR, random)
    write_image(folder / f"{stem}_dwi.nii.gz", series)
    write_text(folder / f"{stem}_dwi.bval", " ".join(map(str, B_VALUES)) + "\n")
    write_text(folder / f"{stem}_dwi.bvec", B_VECTORS)


def write_asl(folder: Path, stem: str, point: TimePoint, pairs: int, random: np.random.Generator) -> None:
    """With fewer pairs than the paper's, each is an average of several, so the run is as precise as theirs."""
    inflow = point.state.cbf / PER_100_G_MIN * Labelling.tissue_t1_s / Labelling.partition_coefficient
    labelled = 1 - 2 * Labelling.labeling_efficiency * inflow / (1 + inflow)
    snr = ASL_SNR * np.sqrt(PAPER_PAIRS_PER_RUN / pairs)
    write_image(folder / f"{stem}_asl.nii.gz", point.acquire([labelled, np.ones(1)], pairs, snr, random))
    write_json(folder / f"{stem}_asl.json", ASL_SIDECAR | {"TotalAcquiredPairs": pairs})
    write_table(folder / f"{stem}_aslcontext.tsv", [{"volume_type": "label"}, {"volume_type": "control"}] * pairs)
