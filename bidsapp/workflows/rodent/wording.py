"""The names, units and colours that the participant's and the group's reports share."""

from bidsapp.workflows.rodent import CORE, MISMATCH, NORMAL

FEATURE_LABELS = {"adc": "ADC (10⁻³ mm²/s)", "cbf": "CBF (mL/100 g/min)"}
# From stored units to those of the labels, and the range that is drawn.
SHOWN_PER_STORED = {"adc": 1000, "cbf": 1}
SHOWN_RANGES = {"adc": (0.2, 1.2), "cbf": (-50, 250)}
TYPE_COLOURS = {NORMAL: "#56b4e9", MISMATCH: "#35c24a", CORE: "#ff3b30"}

LEARNER_LABELS = {
    "adc-threshold": "ADC under 0.53×10⁻³ mm²/s",
    "cbf-threshold": "CBF under 30 mL/100 g/min",
    "lookup": "Calibrated table",
    "logistic": "Logistic regression",
    "boosting": "Gradient boosting",
    "selected": "Selected",
}


def features_label(table: str) -> str:
    """`ADC + CBF` for the table `adc+cbf_30min`."""
    return table.rpartition("_")[0].upper().replace("+", " + ")


def model_label(name: str) -> str:
    """For any scored model, such as `boosting_30min`."""
    return LEARNER_LABELS.get(name.rpartition("_")[0], f"Table of {features_label(name)}")
