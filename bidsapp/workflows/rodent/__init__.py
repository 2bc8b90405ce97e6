"""Tissue types and their fate after a stroke in rats and mice, from ADC and CBF (Shen et al., JCBFM 2005)."""

from dataclasses import dataclass

from bidsapp.errors import UsageError
from bidsapp.fate.names import SHARED_IMAGES, SIDE_COLUMN
from bidsapp.workflows import Workflow, column
from bidsapp.workflows.arms import ArmOptions
from bidsapp.workflows.options import option
from bidsapp.workflows.voxel_options import VoxelOptions

CBF = "perf/cbf"
UNWEIGHTED = "dwi/desc-preproc_S0map"
TISSUE_TYPES = "dwi/seg-isodata_dseg"
TERRITORY = "dwi/label-territory_mask"

NORMAL, MISMATCH, CORE = 1, 2, 3
TYPE_NAMES = {NORMAL: "normal", MISMATCH: "mismatch", CORE: "core"}
MINUTES, REPERFUSION = "minutes_after_onset", "reperfusion_minutes"
PERMANENT, TRANSIENT = "permanent", "transient"
# How far a scan may be in time from a table, or from the outcome time.
TOLERANCE_MINUTES = 15
# The viability thresholds of Shen et al. 2004, in mm²/s and mL/100 g/min.
VIABLE = {"adc": 0.53e-3, "cbf": 30.0}
# What each constant of the CBF formula can be.
T1_RANGE_S, EFFICIENCY_RANGE, PARTITION_RANGE = (0.5, 4.0), (0.2, 1.0), (0.5, 1.5)


@dataclass(frozen=True, kw_only=True)
class RodentOptions(ArmOptions, VoxelOptions):
    tissue_t1: float | None = option(
        None,
        "the brain's T1 (default: the sidecar's TissueT1, else 1.5 at 4.7 T)",
        stage="extract",
        metavar="SECONDS",
        within=T1_RANGE_S,
    )
    labeling_efficiency: float | None = option(
        None,
        "the efficiency of the spin labelling (default: the sidecar's LabelingEfficiency, else 0.75)",
        stage="extract",
        metavar="ALPHA",
        within=EFFICIENCY_RANGE,
    )
    partition_coefficient: float | None = option(
        None,
        "water's brain-blood partition coefficient (default: the sidecar's PartitionCoefficient, else 0.9)",
        stage="extract",
        metavar="LAMBDA",
        within=PARTITION_RANGE,
    )
    slices: tuple[str, ...] = option(
        (),
        "the slices to analyse, counted from 1 as the file stores them: 3-8, or 3 4 5 (default: all)",
        stage="extract",
        metavar="RANGE",
    )
    outcome_minutes: float = option(
        180.0,
        "the time after onset whose core is the outcome, where there is no lesion outline from then or later",
        metavar="MINUTES",
        within=(1, 100_000),
    )
    cost_ratio: float = option(
        1.0,
        "the operating point maximises sensitivity - RATIO × (1 - specificity)",
        metavar="RATIO",
        within=(0.01, 100),
    )
    add_to: str | None = option(None, "group adds this cohort's counts to a saved model's", metavar="MODEL")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.slice_ranges()
        if self.add_to and (self.model or self.learner not in (None, "lookup")):
            raise UsageError(
                "--add-to trains a lookup table, so it goes with neither --model nor another --learner"
            )

    def slice_ranges(self) -> list[range]:
        ranges = []
        for text in self.slices:
            ends = [int(end) if end.isdecimal() else 0 for end in text.split("-")]
            if len(ends) > 2 or not 1 <= ends[0] <= ends[-1]:
                raise UsageError(f"--slices is {text!r}; write a slice such as 3, or a range such as 3-8")
            ranges.append(range(ends[0], ends[-1] + 1))
        return ranges


WORKFLOW = Workflow(
    name="rodent",
    title="tissue fate in rodent stroke",
    needs="a rat's or mouse's DWI or ADC map",
    options=RodentOptions,
    method_version=3,
    method_changes={3: "CBF from ASL with a post-labelling delay or SliceTiming allows for the label's decay"},
    columns={
        "side": SIDE_COLUMN,
        MINUTES: column("The time from the occlusion to the scan", "min"),
        "normal_mm3": column(
            "Normal tissue of both hemispheres in the analysed slices, without CSF; without CBF, all but the core",
            "mm^3",
        ),
        "mismatch_mm3": column("Tissue with low CBF and a nearly normal ADC; n/a without CBF", "mm^3"),
        "core_mm3": column("Tissue with a low ADC, not corrected for oedema", "mm^3"),
        "brain_mm3": column("The brain in the analysed slices, with its ventricles", "mm^3"),
        "clusters": column("The number of ISODATA clusters, whose centres set the tissue types' thresholds"),
        "healthy_adc": column("The median ADC of the healthy hemisphere", "mm^2/s"),
        "healthy_cbf": column("The median CBF of the healthy hemisphere", "mL/100g/min"),
        "partition_coefficient": column("Lambda in the CBF formula; n/a for a ready map", "mL/g"),
        "tissue_t1_s": column("T1 in the CBF formula; n/a for a ready map", "s"),
        "labeling_efficiency": column("Alpha in the CBF formula; n/a for a ready map"),
        "header_scale": column(
            "The header's lengths over the true ones. Volumes are true; images keep the header"
        ),
        "slice_thickness_mm": column("The true distance between slices", "mm"),
        "pixel_mm": column("The true in-plane voxel size", "mm"),
        "noise_ratio": column("The ADC map's noise over its median in the brain"),
    },
    key_columns=(MINUTES, "side", "core_mm3", "mismatch_mm3"),
    images={
        **SHARED_IMAGES,
        UNWEIGHTED: {"Description": "The least diffusion-weighted image", "SkullStripped": False},
        CBF: {"Description": "Cerebral blood flow", "Units": "mL/100g/min", "SkullStripped": True},
        TISSUE_TYPES: {"Description": "1 normal, 2 mismatch, 3 core; CSF is 0"},
        TERRITORY: {"Description": "The tissue whose fate is predicted: the affected hemisphere", "Type": "ROI"},
    },
    learners=("lookup", "logistic", "boosting"),
)
