"""The risk of infarction in each voxel, from acute DWI and DSC perfusion (Jonsdottir et al., Stroke 2009)."""

from dataclasses import dataclass
from pathlib import Path

from bidsapp.fate.names import ADC, FINAL, SHARED_IMAGES, SIDE_COLUMN
from bidsapp.workflows import Workflow, column
from bidsapp.workflows.arms import ArmOptions
from bidsapp.workflows.options import option
from bidsapp.workflows.voxel_options import VoxelOptions

TRACE = "dwi/desc-preproc_trace"
T2 = "anat/desc-acute_T2w"
TISSUE = "dwi/label-tissue_mask"
WHITE_MATTER = "dwi/label-nawm_mask"
CORE = "dwi/label-core_mask"
CORE_PROBABILITY = "dwi/label-core_probseg"
HEMISPHERES = "dwi/seg-hemisphere_dseg"
HYPOPERFUSION = "dwi/label-hypoperfusion_mask"
MISMATCH = "dwi/label-mismatch_mask"
FOLLOW_UP = "anat/desc-followup_T2w"
COVERAGE = "perf/desc-coverage_mask"
ARTERIES = "perf/label-aif_mask"

SPACE = "space-MNI152NLin2009aSym"
IN_STANDARD_SPACE = {
    CORE: f"dwi/{SPACE}_label-core_desc-affine_mask",
    HYPOPERFUSION: f"dwi/{SPACE}_label-hypoperfusion_desc-affine_mask",
    FINAL: f"dwi/{SPACE}_label-final_desc-affine_mask",
}
FREQUENCY = f"group/{SPACE}_label-core_frequency"
# Names in the metrics and in words, in the order of their numbers in the bundled maps.
TERRITORIES = {
    "aca": "anterior cerebral",
    "mca": "middle cerebral",
    "pca": "posterior cerebral",
    "vertebrobasilar": "vertebrobasilar",
}
STRUCTURES = {
    "cortex": "cortex",
    "white_matter": "white matter",
    "basal_ganglia": "basal ganglia",
    "thalamus": "thalamus",
    "brainstem": "brainstem",
    "cerebellum": "cerebellum",
}

# The key in a result's details for what the DEFUSE 3 profile lacks, if it cannot be judged.
VERDICT_NEEDS = "verdict_needs"

# Best first, for the hypoperfusion rule.
TIME_MAPS = ("tmax", "mtt", "ttp")
PERFUSION_MAPS = ("cbf", "cbv", *TIME_MAPS)
# The stored image of each feature.
FEATURES = {"adc": ADC, "dwi": TRACE, "t2": T2} | {name: f"perf/{name}" for name in PERFUSION_MAPS}


@dataclass(frozen=True, kw_only=True)
class StrokeOptions(VoxelOptions, ArmOptions):
    hypoperfusion: str | None = option(
        None,
        "the map that defines hypoperfusion (default: the first of these that there is)",
        stage="extract",
        choices=TIME_MAPS,
    )
    regions: Path | None = option(
        None,
        "a label image in MNI space; the core's volume is given for each region",
        stage="extract",
        metavar="FILE",
    )
    acute_session: str | None = option(
        None, "the acute session, where neither perfusion nor a table's times tell", metavar="LABEL"
    )
    outcome_session: str | None = option(
        None, "the session whose lesion outline is the final infarct (default: the latest)", metavar="LABEL"
    )
    min_final_ml: float = option(
        5.0, "a smaller final infarct counts only for calibration and volumes", metavar="ML", within=(0, 2000)
    )


WORKFLOW = Workflow(
    name="stroke",
    title="acute stroke",
    needs="DWI, or a trace or ADC image",
    options=StrokeOptions,
    method_version=2,
    method_changes={
        2: "the core is found by a network, normal white matter comes from a template, "
        "and motion, spoiled slices and contrast leakage are corrected"
    },
    columns={
        "side": SIDE_COLUMN,
        "core_ml": column("The whole acute diffusion lesion", "mL"),
        "adc_below_620_ml": column(
            "The part of the core with an ADC under 620e-6 mm^2/s, which is DEFUSE 3's core. "
            "n/a without an ADC that is comparable with one at b = 1000",
            "mL",
        ),
        "hypoperfusion_ml": column("Tissue that meets hypoperfusion_rule", "mL"),
        "hypoperfusion_rule": column("The map and threshold that define hypoperfusion, or the user's outline"),
        "mismatch_ml": column("Hypoperfused tissue outside the core", "mL"),
        "mismatch_ratio": column("hypoperfusion_ml / core_ml; n/a without a core"),
        "hypoperfusion_intensity_ratio": column("The volume with Tmax > 10 s over that with Tmax > 6 s"),
        "defuse_mismatch_ml": column("hypoperfusion_ml - adc_below_620_ml", "mL"),
        "defuse_mismatch_ratio": column("hypoperfusion_ml / adc_below_620_ml; n/a when that is 0"),
        "target_mismatch": column(
            "1 if the DEFUSE 3 profile is met: adc_below_620_ml under 70, and hypoperfusion_ml at least 15 mL "
            "more and 1.8 times as large. n/a without either volume, with partial coverage, and if the "
            "perfusion does not belong to the core"
        ),
        "final_infarct_ml": column("The follow-up's outline, within the acute scan", "mL"),
        "brain_ml": column("The brain within the DWI's field of view", "mL"),
        "perfusion_coverage": column("The share of that brain which has perfusion values"),
        "motion_mm": column("The brain's largest displacement during the DSC series", "mm"),
        "slice_thickness_mm": column("The distance between the DWI's slices", "mm"),
        "pixel_mm": column("The DWI's in-plane voxel size", "mm"),
        "noise_ratio": column("The DWI's spread in normal white matter, over its mean there"),
        "lesion_count": column("The core's separate lesions; 0 if it is too small or doubtful to trust"),
        "main_territory": column("The arterial territory that holds most of the core") | {"Levels": TERRITORIES},
        **{
            f"core_{name}_ml": column(f"The core in the {words} territory", "mL")
            for name, words in TERRITORIES.items()
        },
        **{f"core_{name}_ml": column(f"The core in the {words}", "mL") for name, words in STRUCTURES.items()},
    },
    sturdy_column="core_ml",
    key_columns=(
        "side",
        "main_territory",
        "core_ml",
        "adc_below_620_ml",
        "hypoperfusion_ml",
        "mismatch_ml",
        "target_mismatch",
        "final_infarct_ml",
    ),
    images=SHARED_IMAGES
    | {
        TRACE: {"Description": "The trace-weighted image", "SkullStripped": False},
        T2: {"Description": "The b = 0 image, or else a T2w or FLAIR aligned to the DWI", "SkullStripped": False},
        TISSUE: {"Description": "The brain without CSF", "Type": "ROI"},
        WHITE_MATTER: {"Description": "The normal-appearing white matter that features refer to", "Type": "ROI"},
        CORE: {"Description": "The acute diffusion lesion", "Type": "Lesion"},
        CORE_PROBABILITY: {"Description": "The network's probability that a voxel lies in the core"},
        HEMISPHERES: {"Description": "The brain's halves: 1 left, 2 right"},
        **{
            name: {"Description": "The lesion, moved by an affine fit to the ICBM 152 template", "Type": "Lesion"}
            for name in IN_STANDARD_SPACE.values()
        },
        FREQUENCY: {"Description": "How many scans have their core in each voxel"},
        HYPOPERFUSION: {"Description": "Tissue that meets hypoperfusion_rule", "Type": "Lesion"},
        MISMATCH: {"Description": "Hypoperfused tissue outside the core", "Type": "Lesion"},
        FOLLOW_UP: {"Description": "The follow-up scan, aligned to the acute DWI", "SkullStripped": False},
        COVERAGE: {"Description": "Where the perfusion maps have values", "Type": "ROI"},
        ARTERIES: {"Description": "Where the arterial input was measured", "Type": "ROI"},
        FEATURES["cbf"]: {"Description": "Blood flow, on the scale of cbv", "Units": "mL/100g/min"},
        FEATURES["cbv"]: {
            "Description": "Blood volume, scaled so that the tissue's median is 3; a ready map keeps its scale",
            "Units": "mL/100g",
        },
        FEATURES["mtt"]: {"Description": "Mean transit time", "Units": "s"},
        FEATURES["tmax"]: {"Description": "The time of the residue function's peak", "Units": "s"},
        FEATURES["ttp"]: {"Description": "The time to the concentration's peak", "Units": "s"},
    },
    learners=("logistic", "boosting"),
)
