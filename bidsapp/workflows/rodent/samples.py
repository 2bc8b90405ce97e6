"""A cohort's early scans as voxel tables with their outcomes, and the reasons for leaving any out."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from bidsapp.errors import DataError
from bidsapp.fate.context import near_edge
from bidsapp.fate.names import FINAL
from bidsapp.fate.voxels import stack_columns, voxel_values
from bidsapp.imaging.grids import resample, resample_mask
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.in_plane import plane_axes
from bidsapp.imaging.rodent_scale import true_size, voxel_mm3
from bidsapp.workflows.contract import Member, Result
from bidsapp.workflows.rodent import (
    CORE,
    MINUTES,
    PERMANENT,
    TERRITORY,
    TISSUE_TYPES,
    TOLERANCE_MINUTES,
    TRANSIENT,
    RodentOptions,
)
from bidsapp.workflows.rodent.features import available_features, voxel_columns
from bidsapp.workflows.rodent.predict import reperfusion_minutes

MIN_COVERAGE = 0.8
REPERFUSED = "reperfused, and its outcome is only its ISODATA core, which ADC recovery can make too small"


@dataclass(frozen=True)
class Sample:
    """One early scan. Each array has a row for each voxel of the territory."""

    result: Result
    territory: Image
    values: Mapping[str, Array]
    types: Array
    infarcted: Array
    # All but those that `--exclude-edge-mm` leaves out.
    trainable: Array
    # Infarcted voxels of the analysed slices outside the territory, which no table can call.
    missed: int

    @property
    def animal(self) -> str:
        return self.result.stem.split("_")[0]

    @property
    def minutes(self) -> float:
        return _minutes(self.result)

    @property
    def voxel_mm3(self) -> float:
        return voxel_mm3(self.territory)

    @property
    def outcome_mm3(self) -> float:
        return (int(self.infarcted.sum()) + self.missed) * self.voxel_mm3

    @property
    def fingerprint(self) -> str:
        """Recognises the scan when it is met again, without naming the animal."""
        return hashlib.sha256(self.values["adc"].tobytes()).hexdigest()[:12]

    def features(self, names: Sequence[str]) -> Array:
        return stack_columns(self.values, names)


@dataclass(frozen=True)
class Animal:
    id: str
    samples: Sequence[Sample]
    has_outline: bool
    # None for an animal without an infarct, which belongs with either kind.
    occlusion: str | None
    reperfusion_minutes: float | None
    histology_mm3: float | None


@dataclass
class Herd:
    animals: list[Animal] = field(default_factory=list)
    occlusion: str = PERMANENT
    left_out: dict[str, str] = field(default_factory=dict)
    # What a reader must know about an animal, whether or not it was used.
    flags: dict[str, str] = field(default_factory=dict)

    @property
    def samples(self) -> list[Sample]:
        return [sample for animal in self.animals for sample in animal.samples]


def gather_herd(members: Sequence[Member], options: RodentOptions, occlusion: str | None = None) -> Herd:
    """Animals with one kind of occlusion: the given one, else the commoner."""
    herd = Herd()
    animals = gather_animals(members, options, herd)
    herd.occlusion = occlusion or max((PERMANENT, TRANSIENT), key=[each.occlusion for each in animals].count)
    for animal in animals:
        if animal.occlusion in (None, herd.occlusion):
            herd.animals.append(animal)
        else:
            herd.left_out[animal.id] = (
                f"a {animal.occlusion} occlusion is not pooled with {herd.occlusion} ones; "
                "--group-by trains a model for each condition"
            )
    return herd


def gather_animals(members: Sequence[Member], options: RodentOptions, herd: Herd) -> list[Animal]:
    """Those with an outcome. The herd gets the cautions about them, and the reasons for leaving others out."""
    animals = []
    for member in members:
        try:
            animals.append(_animal(member, options, herd.left_out))
        except DataError as error:
            herd.left_out[member.participant.id] = str(error)
    herd.flags |= {each.id: REPERFUSED for each in animals if each.occlusion == TRANSIENT and not each.has_outline}
    return animals


def _animal(member: Member, options: RodentOptions, left_out: dict[str, str]) -> Animal:
    participant, outcome_minutes = member.participant, options.outcome_minutes
    timed = sorted((result for result in member.results if result.metrics[MINUTES] is not None), key=_minutes)
    if not timed:
        raise DataError(f"no {MINUTES} in {participant.id}_sessions.tsv")
    outlined = [result for result in timed if _has_late_outline(result, outcome_minutes)]
    last = None if outlined else _outcome_scan(timed, outcome_minutes)
    early = outlined if last is None else [r for r in timed if _minutes(r) < _minutes(last) - TOLERANCE_MINUTES]
    samples = []
    for result in (result for result in early if _minutes(result) >= 0):
        try:
            final = _outline(result) if last is None else _later_core(result, last)
            samples.append(_sample(result, final, options.exclude_edge_mm))
        except DataError as error:
            left_out[result.stem] = str(error)
    if not samples:
        raise DataError("no usable scan between the onset and its outcome")
    reperfusion = reperfusion_minutes(timed)
    is_sham = not any(sample.infarcted.any() or (sample.types == CORE).any() for sample in samples)
    occlusion = TRANSIENT if reperfusion else None if is_sham else PERMANENT
    histology_mm3 = participant.row.number("infarct_volume_mm3", 0)
    return Animal(participant.id, samples, last is None, occlusion, reperfusion, histology_mm3)


def _minutes(result: Result) -> float:
    return float(result.metrics[MINUTES] or 0)


def _has_late_outline(result: Result, outcome_minutes: float) -> bool:
    if "outline_minutes" not in result.details:
        return False
    minutes = result.details["outline_minutes"]
    return minutes is None or minutes >= outcome_minutes - TOLERANCE_MINUTES


def _outcome_scan(results: Sequence[Result], outcome_minutes: float) -> Result:
    nearest = min(results, key=lambda result: abs(_minutes(result) - outcome_minutes))
    if abs(_minutes(nearest) - outcome_minutes) > TOLERANCE_MINUTES:
        raise DataError(
            f"no usable scan at {outcome_minutes:g} ± {TOLERANCE_MINUTES} minutes, and no later outline"
        )
    return nearest


def _outline(result: Result) -> Array:
    if FINAL not in result.images:
        raise DataError("its later outline could not be placed on it")
    return result.images[FINAL].data


def _later_core(result: Result, last: Result) -> Array:
    to_early, to_last = result.details["from_reference"], last.details["from_reference"]
    if to_early is None or to_last is None:
        raise DataError("it could not be aligned to the scan at the outcome time")
    transform = np.array(to_last) @ np.linalg.inv(to_early)
    territory, types = true_size(result.images[TERRITORY]), true_size(last.images[TISSUE_TYPES])
    tissue = resample(types.with_data(types.data > 0), territory, transform)
    if (share := (tissue.data[territory.data] > 0).mean()) < MIN_COVERAGE:
        raise DataError(f"the scan at the outcome time covers only {share:.0%} of it")
    return resample_mask(types.with_data(types.data == CORE), territory, transform).data


def _sample(result: Result, final: Array, edge_mm: float) -> Sample:
    territory, types = result.images[TERRITORY], result.images[TISSUE_TYPES]
    edge = near_edge(true_size(territory.with_data(final)), edge_mm)
    analysed_slices = types.data.any(axis=plane_axes(types), keepdims=True)
    return Sample(
        result,
        territory,
        voxel_columns(result, available_features(result)),
        voxel_values(types, territory).astype(np.uint8),
        final[territory.data],
        ~edge.data[territory.data],
        int(np.count_nonzero(final & analysed_slices & ~territory.data)),
    )
