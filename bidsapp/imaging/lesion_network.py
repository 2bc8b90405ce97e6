"""Running the lesion network, which gives each voxel's probability of core and of haematoma."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from bidsapp.imaging.grids import resample
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.lesion_inputs import NormalizedScan, network_inputs

# The network halves its images four times.
SIZE_MULTIPLE = 16
# So many slices at a time stay in the processor's cache.
BATCH_SLICES = 4
# Logits are cut here before they are interpolated, so that sure voxels do not move a lesion's edge.
MAX_LOGIT = 8


@dataclass(frozen=True)
class LesionProbabilities:
    """Each voxel's probability, on the scan's grid and 0 outside the brain."""

    core: Image
    haematoma: Image


def predict_lesions(
    scan: NormalizedScan, brain: Image, weights: Path, map: Callable[..., Iterable[Any]] = map
) -> LesionProbabilities:
    """Average the network's logits over the scan and its mirror image, and bring them to the grid of `brain`."""

    def predict_slices(batch: Array) -> Array:
        X = network_inputs(scan, batch)
        return (run_network(X, weights) + run_network(X[:, :, ::-1], weights)[:, :, ::-1]) / 2

    grid = scan.brain
    slices = np.flatnonzero(grid.data.any(axis=(0, 1)))
    batches = np.split(slices, range(BATCH_SLICES, len(slices), BATCH_SLICES))
    by_slice = np.concatenate(list(map(predict_slices, batches)))
    logits = np.full((2, *grid.shape), -MAX_LOGIT, np.float32)
    logits[..., slices] = np.moveaxis(by_slice.clip(-MAX_LOGIT, MAX_LOGIT), 0, -1)
    maps = [special.expit(resample(grid.with_data(each), brain, extend=True).data) for each in logits]
    return LesionProbabilities(*(brain.with_data(each * brain.data) for each in maps))


def run_network(X: Array, weights: Path) -> Array:
    """Inputs (slice, channel, x, y) of any size to the core's and the haematoma's logits, (slice, 2, x, y)."""
    width, height = X.shape[2:]
    padded = np.pad(X, [(0, 0), (0, 0), (0, -width % SIZE_MULTIPLE), (0, -height % SIZE_MULTIPLE)], "edge")
    (logits,) = _session(weights).run(None, {"slices": padded})
    return logits[:, :, :width, :height]


@cache
def _session(weights: Path) -> Any:
    # Otherwise it keeps an identifier in the home folder, and reports each use to its makers (its Privacy.md).
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # workers share the cores, and sums must repeat exactly
    return onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
