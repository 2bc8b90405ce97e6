"""The methods paragraphs, for the steps that ran."""

from collections.abc import Collection, Mapping, Sequence

from bidsapp.reports.methods import Step
from bidsapp.workflows.contract import Result
from bidsapp.workflows.swelling import BRAIN, CORRECTED, TISSUES

TU = "Tu D et al. Biometrics 2022. doi:10.1111/biom.13708"
AVANTS = "Avants BB et al. Medical Image Analysis 2008 (SyN)."
TUSTISON = "Tustison NJ et al. IEEE Transactions on Medical Imaging 2010 (N4)."
ZHANG = "Zhang Y, Brady M, Smith S. IEEE Transactions on Medical Imaging 2001 (hidden Markov random field; FAST)."
SHINOHARA = "Shinohara RT et al. NeuroImage: Clinical 2014 (WhiteStripe)."
FRANGI = "Frangi AF et al. MICCAI 1998 (Hessian filter)."
GELMAN = "Gelman A et al. Annals of Applied Statistics 2008 (weakly informative priors)."
DELONG = "DeLong ER, DeLong DM, Clarke-Pearson DL. Biometrics 1988 (AUC intervals)."
OBUCHOWSKI = "Obuchowski NA. Biometrics 1997 (AUC intervals for clustered data)."
MCCULLAGH = "McCullagh P. Journal of the Royal Statistical Society B 1980 (ordinal regression)."
COHEN = "Cohen J. Psychological Bulletin 1968 (weighted kappa)."

SEGMENTERS = {"hmrf": "A Gaussian hidden Markov random field", "fast": "FSL FAST"}
WHITESTRIPE = Step(
    "The paper's grey-to-white biomarker is the brain's mean intensity after WhiteStripe (Shinohara 2014).",
    [SHINOHARA],
)
CSF_VOLUME = Step("CSF volumes sum each voxel's share of fluid, read from its T2w intensity.")
CHANGE = Step(
    "Scans of one child were aligned rigidly, checked to be of one head by the asymmetry of its folds, and "
    "measured again where both show the brain, at one resolution."
)
GREY_TO_WHITE = Step(
    "The direct grey-to-white contrast compares the median intensities of a cortical shell and of deep "
    "white matter."
)
# By the metric that shows that the step ran.
BIOMARKER_STEPS = {
    "resolution_mm": Step(
        "Each scan's resolution was measured from its power spectrum, and fluid was read at a common one, against "
        "the scan's own purest fluid."
    ),
    "bpf": Step("The brain parenchymal fraction is the share of the brain that is not ventricular CSF."),
    "whitestripe_t1": WHITESTRIPE,
    "whitestripe_t2": WHITESTRIPE,
    "hessian_median": Step(
        "The paper's measure of sulcal effacement is the Hessian median (Frangi 1998).", [FRANGI]
    ),
    "sulcal_index": Step(
        "The sulcal index follows the share of the outer cerebrum that lies on a bright ridge of the T2w."
    ),
    "bright_lesion_ml": Step("Broad bright areas in the tissue were left out of it and of the CSF volumes."),
    "csf_ml": CSF_VOLUME,
    "sulcal_csf_ml": CSF_VOLUME,
    "grey_white_t1": GREY_TO_WHITE,
    "grey_white_t2": GREY_TO_WHITE,
}


def imaging_steps(result: Result, segmenter: str) -> list[Step]:
    """List what was done to one session's scans, as far as its checks let the analysis go."""
    if BRAIN not in result.images:
        return []
    steps = [Step("The analysis follows Tu et al. (2022).", [TU])]
    registered = f"Each of {result.details['atlas_heads']} atlas heads was registered to"
    by_syn = "with an affine map and SyN (Avants 2008)."
    if TISSUES not in result.images:
        return [*steps, Step(f"{registered} the scan {by_syn} A check then stopped the analysis.", [AVANTS])]
    contrasts = [contrast for contrast, name in CORRECTED.items() if name in result.images]
    steps.append(Step(f"{registered} the {contrasts[0]} {by_syn}", [AVANTS]))
    if (skull := result.details["skull"]) != 1:
        made = "removed" if skull is None else f"made {skull:g} times as thin"
        steps.append(Step(f"Their skulls were first {made}, which fitted better."))
    if not result.details["is_myelinated"]:
        steps.append(Step("They were given an infant's unmyelinated contrast."))
    if len(contrasts) > 1:
        steps.append(Step("The two scans were aligned rigidly."))
    for mask in ("brain", "ventricles"):
        is_given = mask in str(result.metrics.get("mask_source"))
        source = "the user" if is_given else "the atlases' majority vote"
        steps.append(Step(f"The mask of the {mask} came from {source}."))
    steps.append(Step("Bias was corrected with N4 (Tustison 2010).", [TUSTISON]))
    steps.append(Step(f"{SEGMENTERS[segmenter]} (Zhang 2001) gave three tissue classes.", [ZHANG]))
    steps += [step for name, step in BIOMARKER_STEPS.items() if result.metrics.get(name) is not None]
    return [*steps, CHANGE] if "differences" in result.details else steps


def fitting_steps(outcomes: Sequence[str], features: Mapping[str, Sequence[str]]) -> list[Step]:
    """Describe the logistic models of these outcomes, the saved one's first. `features` are by kind of model."""
    prior = "a weak Gaussian prior (after Gelman 2008)"
    steps = []
    if "stable" in features:
        text = f"The saved model predicts {outcomes[0]} from {', '.join(features['stable'])}, with {prior}."
        steps.append(Step(text, [GELMAN]))
    if "all" in features:
        text = (
            f"As in Tu et al. (2022), logistic regression on {', '.join(features['all'])} was fitted to "
            f"{'; and to '.join(outcomes)}, here with {prior}."
        )
        steps.append(Step(text, [TU, GELMAN]))
    if "sulcal" in features:
        text = f"It was also fitted on {features['sulcal'][0]} alone"
        steps.append(Step(f"{text}, and the two were compared by likelihood ratios."))
    threshold = "Each threshold gives the best sensitivity with a specificity above 0.90 in the training set."
    return [*steps, Step(threshold)]


def interval_steps(metrics: Collection[str], has_repeats: bool) -> list[Step]:
    """Describe the intervals of the metrics that were scored. `has_repeats`: some child has several scans."""
    steps = [Step("The AUC's interval is DeLong's.", [DELONG])]
    if has_repeats:
        text = "The AUC's interval is DeLong's, with each child's scans as a cluster (Obuchowski 1997)."
        steps = [Step(text, [DELONG, OBUCHOWSKI])]
    if "sensitivity" in metrics:
        steps.append(Step("The rates' intervals are Clopper and Pearson's, and count children."))
    return steps


def grading_steps(has_raters: bool) -> list[Step]:
    """Describe the grades and their scores. `has_raters`: there are two or more to compare."""
    pooled = "; with single raters it is pooled over pairs" if has_raters else ""
    return [
        Step(
            "Grades come from a proportional-odds model (McCullagh 1980) with a weak Gaussian prior; the "
            "predicted grade is the median of their probabilities.",
            [MCCULLAGH],
        ),
        Step(f"Agreement is kappa with quadratic weights (Cohen 1968){pooled}.", [COHEN]),
        Step("The intervals of the grades' figures are from a bootstrap of children."),
    ]
