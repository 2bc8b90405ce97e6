"""Who can be trained on, and their voxels. A patient's images are in memory only while they are worked on."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bidsapp.errors import UsageError
from bidsapp.fate.context import near_edge
from bidsapp.fate.forecast import Forecast
from bidsapp.fate.names import FINAL
from bidsapp.fate.sample import SAMPLED_VOXELS, VoxelSample
from bidsapp.fate.scores import mean_within
from bidsapp.fate.side import OPPOSITE
from bidsapp.fate.voxels import stack_columns, voxel_values
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.midline import Midline
from bidsapp.learning.sampling import Strata
from bidsapp.workflows.contract import Member, Result
from bidsapp.workflows.stroke import CORE, FEATURES, MISMATCH, TISSUE, StrokeOptions
from bidsapp.workflows.stroke.context_features import Features
from bidsapp.workflows.stroke.features import missing_features

MIN_FEATURE_SHARE = 0.8
# Surviving voxels this near the core are sampled as densely as those of the mismatch.
NEAR_CORE_MM = 10.0


@dataclass(frozen=True)
class Voxels:
    """The voxels that are scored: those with features, and the lesions wherever they lie.

    Each array has a row for each voxel of `mask`. An infarct beyond the perfusion slab is thus a missed one.
    """

    features: Features
    mask: Image
    # The rows that `features` has.
    is_measured: Array
    is_tissue: Array
    infarcted: Array
    core: Array
    mismatch: Array
    ipsilateral: Array

    @classmethod
    def of(cls, result: Result, names: Sequence[str]) -> Self:
        features, side = Features.of(result, names), str(result.metrics["side"])
        measured, final, core = features.brain, result.images[FINAL], result.images[CORE]
        mismatch = (
            result.images[MISMATCH] if MISMATCH in result.images else core.with_data(np.zeros(core.shape, bool))
        )
        mask = measured.with_data(measured.data | final.data | core.data | mismatch.data)
        half = Midline(**result.details["midline"]).hemisphere(mask, side) if side in OPPOSITE else mask
        images = (measured, result.images[TISSUE], final, core, mismatch, half)
        return cls(features, mask, *(voxel_values(image, mask) for image in images))

    @property
    def final_ml(self) -> float:
        return np.count_nonzero(self.infarcted) * self.mask.voxel_ml

    @property
    def unreachable_ml(self) -> float:
        """The final infarct that lies where there are no features, and so no risk."""
        return np.count_nonzero(self.infarcted & ~self.is_measured) * self.mask.voxel_ml

    @property
    def mismatch_share(self) -> float:
        """The paper's w_R: the share of the surviving tissue that lies in the mismatch."""
        return mean_within(self.mismatch, self.is_tissue & ~self.infarcted)

    def on_all_rows(self, predicted: Forecast) -> Forecast:
        """Extend a forecast of the measured rows, with a risk of 0 in the others."""
        risks = np.zeros(len(self.is_measured), predicted.risks.dtype)
        risks[self.is_measured] = predicted.risks
        return replace(predicted, risks=risks)

    @property
    def acute_regions(self) -> dict[str, Array]:
        """Only measured tissue is known to be normal."""
        normal = self.ipsilateral & self.is_measured & self.is_tissue & ~(self.core | self.mismatch)
        return {"core": self.core, "mismatch": self.mismatch, "normal": normal}

    @property
    def regions(self) -> dict[str, Array]:
        """The four of the paper's Figure 4."""
        return {
            "core": self.core,
            "recruited": self.mismatch & self.infarcted,
            "salvaged": self.mismatch & ~self.infarcted,
            "normal": self.acute_regions["normal"] & ~self.infarcted,
        }


@dataclass(frozen=True)
class Patient:
    """What training keeps of one. It does not depend on who else is in the cohort."""

    result: Result
    # The paper's sample, and the one for boosting and calibration.
    strata: Strata
    sample: VoxelSample
    mismatch_share: float

    @classmethod
    def draw(cls, result: Result, names: Sequence[str], options: StrokeOptions) -> Self:
        voxels = Voxels.of(result, names)
        random = np.random.default_rng([options.random_seed, zlib.crc32(result.stem.encode())])
        brain, columns = voxels.features.brain, voxels.features.columns
        is_edge = voxel_values(near_edge(result.images[FINAL], options.exclude_edge_mm), brain)
        trainable = ~is_edge & (too_small(result, options) is None)
        rows = trainable & voxels.features.is_tissue
        infarcted, mismatch = voxels.infarcted[voxels.is_measured], voxels.mismatch[voxels.is_measured]
        table = stack_columns(columns, names)[rows]
        strata = Strata.draw(table, infarcted[rows], mismatch[rows], SAMPLED_VOXELS, random)
        at_risk = mismatch | (columns["core_distance"] < NEAR_CORE_MM)
        sample = VoxelSample.draw(
            columns, infarcted, at_risk, trainable, brain.voxel_ml, voxels.unreachable_ml, random
        )
        return cls(result, strata, sample, voxels.mismatch_share)

    @property
    def can_teach(self) -> bool:
        return len(self.strata.positive) > 0 and self.sample.can_teach


def with_outcomes(members: Sequence[Member]) -> tuple[list[Result], dict[str, str]]:
    """The patients with a final infarct, of any size, and why each of the others is left out."""
    results = [result for member in members for result in member.results]
    without = [result.stem for result in results if result.metrics.get("final_infarct_ml") is None]
    kept = [result for result in results if result.stem not in without]
    return kept, dict.fromkeys(without, "no lesion outline in a later session")


def too_small(result: Result, options: StrokeOptions) -> str | None:
    """Why the paper would leave this patient out. Volumes count them, or small infarcts would be overestimated."""
    final_ml = float(result.metrics["final_infarct_ml"] or 0)
    if final_ml >= options.min_final_ml:
        return None
    return f"its final infarct, {final_ml:.1f} mL, is under {options.min_final_ml:g} mL"


def choose_features(results: Sequence[Result], options: StrokeOptions) -> list[str]:
    if not options.features:
        counts = {name: sum(not missing_features(result, [name]) for result in results) for name in FEATURES}
        return [name for name, count in counts.items() if count >= MIN_FEATURE_SHARE * len(results)]
    names = list(dict.fromkeys(name.lower() for name in options.features))
    if unknown := [name for name in names if name not in FEATURES]:
        raise UsageError(f"--features has {unknown[0]!r}; choose from {', '.join(FEATURES)}")
    return names


def with_features(results: Sequence[Result], names: Sequence[str]) -> tuple[list[Result], dict[str, str]]:
    lacking = {r.stem: f"lacks {', '.join(missing)}" for r in results if (missing := missing_features(r, names))}
    return [result for result in results if result.stem not in lacking], lacking
