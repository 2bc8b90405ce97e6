"""Severe brain swelling from T1w and T2w scans (Tu et al., Biometrics 2022)."""

from dataclasses import dataclass

from bidsapp.workflows import Workflow, column
from bidsapp.workflows.options import Options, option

DEFAULT_ATLAS = "adult"
# What a model may be trained on, with its title in reports.
TITLES = {
    "bpf": "Brain parenchymal fraction",
    "whitestripe_t1": "WhiteStripe T1",
    "whitestripe_t2": "WhiteStripe T2",
    "hessian_median": "Hessian median",
    "sulcal_index": "Sulcal index (%)",
    "csf_ml": "Global CSF (mL)",
    "sulcal_csf_ml": "Sulcal CSF (mL)",
    "grey_white_t1": "Grey-to-white, T1 (%)",
    "grey_white_t2": "Grey-to-white, T2 (%)",
    "ventricle_ml": "Ventricular CSF (mL)",
    "brain_ml": "Brain in view (mL)",
}
BIOMARKERS = tuple(name for name in TITLES if name not in ("ventricle_ml", "brain_ml"))
ACQUISITION = ("slice_thickness_mm", "pixel_mm", "noise_ratio")
CHANGES = {
    "more_swollen": "The sulci or ventricles have narrowed by more than repeat scans differ",
    "less_swollen": "They have widened by more than that",
    "none": "No such change",
    "not_comparable": "The scans could not be compared; qc_notes says why",
}
# The column of brain volume scores, and the start of the raters' columns.
SCORE = "bv_score"

CORRECTED = {"T1w": "anat/desc-preproc_T1w", "T2w": "anat/desc-preproc_T2w"}
BRAIN = "anat/desc-brain_mask"
VENTRICLES = "anat/label-ventricles_mask"
TISSUES = "anat/seg-tissue_dseg"
SULCI = "anat/label-sulci_probseg"
LESIONS = "anat/label-brightLesion_probseg"
MATCHED = {"earlier": "anat/desc-matchedEarlier_{}", "later": "anat/desc-matchedLater_{}"}


@dataclass(frozen=True, kw_only=True)
class SwellingOptions(Options):
    atlas: str = option(
        DEFAULT_ATLAS, "an atlas folder, or a name from brainrisk-atlas list", metavar="DIR_OR_NAME"
    )
    segmenter: str = option(
        "hmrf", "the tissue segmentation: built in, or FSL's FAST", stage="extract", choices=["hmrf", "fast"]
    )
    severe_score: float = option(
        7.0,
        "the brain volume score from which group's saved model calls a case severe",
        metavar="SCORE",
        within=(1.5, 8),
    )
    outcome: str | None = option(
        None,
        "a yes-or-no table column for group to predict, such as death (default: severe swelling)",
        metavar="COLUMN",
    )


WORKFLOW = Workflow(
    name="swelling",
    title="brain swelling",
    needs="a T1w or a T2w",
    options=SwellingOptions,
    method_version=3,
    method_changes={
        3: "fluid is read at a common resolution and brightness, so the sulcal index and the ventricles keep "
        "their scale on ordinary scans but read higher on blurred ones, and the CSF volumes move"
    },
    columns={
        "brain_ml": column("The brain with its sulcal and ventricular CSF, within the field of view", "mL"),
        "ventricle_ml": column("CSF in the lateral, third and fourth ventricles", "mL"),
        "bpf": column("Brain parenchymal fraction: 1 - ventricle_ml / brain_ml"),
        "whitestripe_t1": column("The brain's mean T1w intensity after WhiteStripe normalisation"),
        "whitestripe_t2": column("The brain's mean T2w intensity after WhiteStripe normalisation"),
        "hessian_median": column("The paper's median bright-sheet response of the negated T2w, in scanner units"),
        "sulcal_index": column(
            "How much of the outer cerebrum lies on a fluid-filled sulcus; it falls with effacement", "%"
        ),
        "sulcal_index_left": column("The sulcal index of the left hemisphere", "%"),
        "sulcal_index_right": column("The sulcal index of the right hemisphere", "%"),
        "csf_ml": column(
            "CSF in the brain mask that outshines grey matter; it needs nearly the whole brain in view", "mL"
        ),
        "sulcal_csf_ml": column("Such CSF in the sulci and over the convexity, in a slab of the cerebrum", "mL"),
        "bright_lesion_ml": column(
            "Broad bright areas of the T2w with their edges, which the sulci and CSF volumes leave out", "mL"
        ),
        "grey_white_t1": column("How much darker the cortex is than deep white matter on the T1w", "%"),
        "grey_white_t2": column("How much brighter the cortex is than deep white matter on the T2w", "%"),
        "slice_thickness_mm": column("The distance between slices of the scan that the masks lie on", "mm"),
        "pixel_mm": column("The in-plane voxel size of that scan", "mm"),
        "resolution_mm": column(
            "That scan's measured blur within its slices, as a full width at half height", "mm"
        ),
        "noise_ratio": column("That scan's noise over the brain's median intensity"),
        "fluid_contrast": column("The T2w's purest fluid over the brain's median intensity"),
        "change": column("How swelling has changed since the scan before; n/a for a child's first")
        | {"Levels": CHANGES},
        "change_since": column("The session of that scan: the latest earlier one that passed its checks"),
    },
    key_columns=("brain_ml", "ventricle_ml", "bpf", "sulcal_index"),
    images={
        CORRECTED["T1w"]: {"Description": "Bias-corrected, on the masks' grid", "SkullStripped": False},
        CORRECTED["T2w"]: {"Description": "Bias-corrected", "SkullStripped": False},
        BRAIN: {"Description": "The brain with its sulcal CSF", "Type": "Brain"},
        VENTRICLES: {"Description": "CSF in the lateral, third and fourth ventricles", "Type": "ROI"},
        TISSUES: {"Description": "1 CSF, 2 grey matter, 3 white matter"},
        SULCI: {"Description": "How surely a voxel lies on a sulcus, where sulcal_index is measured"},
        LESIONS: {"Description": "Broad bright areas that the sulci and CSF volumes leave out, if there are any"},
        **{
            name.format(contrast): {
                "Description": f"The {which} of two compared scans, aligned, at one sharpness and contrast",
                "SkullStripped": False,
            }
            for which, name in MATCHED.items()
            for contrast in CORRECTED
        },
    },
    learners=("logistic", "ordinal"),
    compares_visits=True,
    marker_column=SCORE,
)
