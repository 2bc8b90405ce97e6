"""The group report's methods: how the models were trained and scored, as far as those steps ran."""

from bidsapp.fate.covariates import covariates_of
from bidsapp.reports.methods import Step
from bidsapp.workflows.stroke import StrokeOptions
from bidsapp.workflows.stroke.procedure import BOOSTING, SELECTED, Procedure

KE = "Ke G et al. LightGBM: a highly efficient gradient boosting decision tree. NeurIPS 2017."
KULL = (
    "Kull M et al. Beta calibration: a well-founded and easily implemented improvement on logistic calibration "
    "for binary classifiers. AISTATS 2017."
)

BALANCED = Step(
    "Logistic regression was trained on equal numbers of infarcting and surviving voxels from each patient."
)
SWEEP = Step(
    "The fraction of surviving voxels from the mismatch was swept from 0 to 100% and chosen by the median AUC_0 "
    "of held-out patients."
)
TREES = Step(
    "Gradient-boosted trees (Ke 2017) were trained on the same features, their local means, their differences "
    "from the mirror image, the distances to the acute lesions and the tissue class.",
    [KE],
)
CALIBRATION = Step(
    "Risks were calibrated on held-out patients (Kull 2017), and summed to an expected volume whose 90% "
    "prediction interval comes from those patients' errors.",
    [KULL],
)
CROSS_VALIDATION = Step("The selected model's figures come from repeating every choice inside each training fold.")
TEST_SET = Step("The figures are those of the split column's test set, which had no part in training.")
SAVED_MODEL = Step("A saved model was applied unchanged.")
WHOLE_INFARCT = Step("Predictions were scored against the whole final infarct, also where they give no risk.")


def training_steps(procedure: Procedure, options: StrokeOptions, has_test_set: bool) -> list[Step]:
    """List the steps that made the saved model, and how it was tested."""
    steps = [BALANCED]
    if len(procedure.sweep.fractions) > 1:
        steps.append(SWEEP)
    if BOOSTING in procedure.contest.entrants:
        steps.append(TREES)
    if options.exclude_edge_mm:
        edge = f"Voxels within {options.exclude_edge_mm:g} mm of the final infarct's edge"
        steps.append(Step(f"{edge} were scored, but not trained on."))
    steps.append(CALIBRATION)
    if covariates := covariates_of(procedure.predictors(procedure.everyone)[SELECTED]):
        steps.append(Step(f"The calibration included {', '.join(each.column for each in covariates)}."))
    return [*steps, TEST_SET if has_test_set else CROSS_VALIDATION, WHOLE_INFARCT]
