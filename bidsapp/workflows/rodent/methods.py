"""The methods paragraphs, for the steps that ran."""

from collections.abc import Callable, Sequence

from bidsapp.fate.covariates import covariates_of
from bidsapp.learning.model_file import Predictor
from bidsapp.reports.methods import Step, steps_of_scans
from bidsapp.workflows.contract import Result
from bidsapp.workflows.rodent import CBF
from bidsapp.workflows.rodent.select import BRAIN_MASK, GIVEN_TYPES, LESION_MASK, VENTRICLES_MASK
from bidsapp.workflows.rodent.tissue import CRITERIA, CSF_ADC

SHEN = "Shen Q et al. Statistical prediction of tissue fate in acute ischemic brain injury. JCBFM 2005."

THRESHOLDS = (
    "Within its range, a threshold lay halfway between the centres of the abnormal ISODATA clusters and the next "
    "one. Patches that were thin, or hardly lower than their mirror image, were removed."
)
TABLE = Step(
    "The paper's table gives the share of the affected hemisphere's voxels in each bin that infarcted in the "
    "training animals. Its risks are smoothed with a 3×3 Hanning filter, and cut at the training animals' optimal "
    "operating point for the paper's volume."
)
LEARNERS = {
    "lookup": "that table",
    "logistic": "logistic regression",
    "boosting": "gradient boosting on each voxel's surroundings",
}
CALIBRATION = Step(
    "Its risks were calibrated on held-out training animals, whose errors also give the 90% interval of the "
    "expected volume, the sum of the risks."
)


def imaging_steps(results: Sequence[Result]) -> list[Step]:
    """List what was done to these time points."""
    steps = [Step("The analysis follows Shen et al. (2005).", [SHEN])]
    steps += _described(results, _map_sentences) + _described(results, _brain_sentences)
    if any(result.details.get("is_aligned") for result in results):
        steps.append(Step("Time points were aligned rigidly."))
    return steps + _described(results, _tissue_sentences)


def prediction_steps(predictors: Sequence[Predictor]) -> list[Step]:
    """Describe the saved predictors that gave risk maps, and the table that stands beside each."""
    steps = [TABLE] if predictors else []
    for predictor in (each for each in predictors if each.calibrations):
        steps += [Step(f"The saved model predicts with {LEARNERS[predictor.fit.kind]}."), CALIBRATION]
        if covariates := [each.column for each in covariates_of(predictor)]:
            steps.append(Step(f"Where they are known, the calibration includes {', '.join(covariates)}."))
    return steps


def _described(results: Sequence[Result], describe: Callable[[Result], list[str]]) -> list[Step]:
    return steps_of_scans([[Step(text) for text in describe(result)] for result in results])


def _map_sentences(result: Result) -> list[str]:
    is_fitted = "adc" not in result.details.get("roles", ["adc"])
    sentences = ["The ADC was fitted voxel by voxel." if is_fitted else "A ready ADC map was used."]
    if result.metrics.get("tissue_t1_s") is not None:
        sentences.append("CBF came from ASL by the steady-state formula for continuous labelling.")
    elif CBF in result.images:
        sentences.append("A ready CBF map was used.")
    if result.details.get("is_decay_undone"):
        sentences.append("The label's decay until each slice was read was undone with the brain's T1.")
    return sentences


def _brain_sentences(result: Result) -> list[str]:
    is_drawn = BRAIN_MASK.removesuffix("_mask") in str(result.metrics["mask_source"])
    return ["The brain mask was the user's." if is_drawn else "The brain was found without a template."]


def _tissue_sentences(result: Result) -> list[str]:
    roles = result.details.get("roles", [])
    if GIVEN_TYPES in roles:
        return ["Tissue types were the user's."]
    sentences = [f"Voxels with over {CSF_ADC:g} times the normal ADC were left out as CSF."]
    if VENTRICLES_MASK in roles:
        sentences.append("The user's ventricles were left out.")
    sentences.append(
        "The core was the user's outline." if LESION_MASK in roles else _threshold_sentence("adc", "Core")
    )
    if CBF in result.images:
        sentences.append(_threshold_sentence("cbf", "Mismatch"))
    else:
        sentences.append("Without CBF, mismatch was not assessed.")
    if CBF in result.images or LESION_MASK not in roles:
        sentences.append(THRESHOLDS)
    return sentences


def _threshold_sentence(name: str, tissue: str) -> str:
    low, high = CRITERIA[name].boundary
    return (
        f"{tissue} was found by a threshold on the smoothed {name.upper()}, at {low:g} to {high:g} of the healthy "
        "hemisphere's median."
    )
