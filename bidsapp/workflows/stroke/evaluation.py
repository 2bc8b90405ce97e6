"""One patient's predictions against the outcome, beside the rules that a clinic would use instead."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.fate.arms import fate_rows
from bidsapp.fate.covariates import values_for
from bidsapp.fate.forecast import Forecast
from bidsapp.fate.honesty import coverage, honesty_scores, reliability_counts
from bidsapp.fate.scores import call_scores, mean_within, medians, quartiles, wilcoxon_p
from bidsapp.fate.voxels import voxel_values
from bidsapp.imaging.image import Array, Image, voxel_map
from bidsapp.learning.metrics import Estimate, auc, ratio
from bidsapp.learning.model_file import Predictor
from bidsapp.workflows.contract import Result
from bidsapp.workflows.stroke import FEATURES
from bidsapp.workflows.stroke.lesions import find_delayed, hypoperfusion_rule
from bidsapp.workflows.stroke.patients import Voxels
from bidsapp.workflows.stroke.predict import PAPER, forecast_patient, volumes_ml
from bidsapp.workflows.stroke.procedure import BOOSTING, LOGISTIC, SELECTED
from bidsapp.workflows.stroke.sweep import mean_auc

MODELS = {
    SELECTED: "the saved model's whole procedure, with every choice made without the tested patient",
    BOOSTING: "gradient boosting on each voxel and its surroundings, calibrated",
    LOGISTIC: "the paper's logistic model, calibrated",
    PAPER: "the paper's balanced model at a risk of 50%",
    "M_0": "the same, at the whole training cohort's best fraction; without a test set it is optimistic",
    "M_C": "the same, with no surviving training voxel from the mismatch",
    "M_P": "the same, with every surviving training voxel from the mismatch",
    "thresholds": "the core together with Tmax > 6 s, or with the hypoperfusion mask where there is no Tmax",
    "core": "the core alone",
    "mtt_lesion": "the tissue whose MTT is prolonged",
}
AREAS = ("auc", "auc_r", "auc_s", "auc_0")
# These mean little for a very small infarct.
OVERLAPS = (*AREAS, "dice", "sensitivity", "specificity", "volume_error_percent")


@dataclass(frozen=True)
class Trial:
    """A patient, and predictors that were not trained on them."""

    result: Result
    predictors: Mapping[str, Predictor]
    arm: str = ""
    # Why they count for volumes and probabilities alone.
    set_aside: str | None = None

    def forecasts(self, voxels: Voxels) -> dict[str, Forecast]:
        distinct = {id(each): each for each in self.predictors.values()}
        made = {
            key: voxels.on_all_rows(forecast_patient(each, voxels.features, values_for(each, self.result.cells)))
            for key, each in distinct.items()
        }
        return {model: made[id(each)] for model, each in self.predictors.items()}


@dataclass(frozen=True)
class Scored:
    trial: Trial
    # One for each model and baseline.
    rows: list[dict[str, Any]]
    reliability: dict[str, Array]
    # For the comparison of arms.
    fates: list[dict[str, Any]]
    # The selected model's, for each voxel of `mask`.
    risks: Array
    mask: Image
    # Of the final infarct.
    unreachable_share: float

    @property
    def risk_map(self) -> Image:
        return voxel_map(self.risks, self.mask)


def score_patient(trial: Trial, names: Sequence[str]) -> Scored:
    """Score each model and baseline against the patient's whole final infarct."""
    result, voxels = trial.result, Voxels.of(trial.result, names)
    forecasts, voxel_ml = trial.forecasts(voxels), voxels.mask.voxel_ml
    scores = {model: _model_scores(voxels, each) for model, each in forecasts.items()}
    for name, called in _baselines(result, voxels).items():
        scores[name] = _call_scores(voxels, called, np.count_nonzero(called) * voxel_ml)
    blank = dict.fromkeys(OVERLAPS if trial.set_aside else (), np.nan)
    rows = [result.identity | {"model": model} | row | blank for model, row in scores.items()]
    shown = [model for model in (SELECTED, PAPER) if model in forecasts]
    reliability = {model: reliability_counts(forecasts[model].risks, voxels.infarcted) for model in shown}
    own = forecasts[SELECTED]
    volumes = (voxels.final_ml, own.volume)
    fates = fate_rows(result.participant_id, trial.arm, volumes, voxels.infarcted, own.risks, voxels.acute_regions)
    unreachable_share = float(ratio(voxels.unreachable_ml, voxels.final_ml))
    return Scored(trial, rows, reliability, fates, own.risks, voxels.mask, unreachable_share)


def area_scores(infarcted: Array, mismatch: Array, risks: Array) -> dict[str, float]:
    """AUC against all surviving voxels, those in the mismatch (R) and the others (S); `w_r` is R's share."""
    auc_r, auc_s = (auc(infarcted[rows], risks[rows]) for rows in (infarcted | mismatch, infarcted | ~mismatch))
    return {
        "auc": auc(infarcted, risks),
        "auc_r": auc_r,
        "auc_s": auc_s,
        "auc_0": float(mean_auc(auc_r, auc_s)),
        "w_r": mean_within(mismatch, ~infarcted),
    }


def summarise(scores: pd.DataFrame, seed: int) -> dict[str, dict[str, Estimate]]:
    """By model, each metric's median over the patients, and the share of them inside their interval."""
    summary = {}
    for model, rows in scores.groupby("model", sort=False):
        # A baseline gives no risks, so it has no AUC and no Brier score.
        absent = () if rows["brier"].notna().any() else (*AREAS, "brier")
        metrics = [name for name in (*OVERLAPS, "volume_error_ml", "brier") if name not in absent]
        summary[str(model)] = medians(rows, metrics, seed)
        if rows["interval_coverage"].notna().any():
            summary[str(model)]["interval_coverage"] = coverage(rows["interval_coverage"])
    return summary


def compare_volumes(scores: pd.DataFrame) -> pd.DataFrame:
    """The paper's Wilcoxon tests: every prediction against the measured volume, and against the saved model's."""
    volumes = scores.pivot(index="participant_id", columns="model", values="predicted_infarct_ml")
    volumes["measured"] = scores.groupby("participant_id")["final_infarct_ml"].first()
    models = list(scores["model"].unique())
    pairs = [(model, "measured") for model in models] + [
        (model, SELECTED) for model in models if model != SELECTED
    ]
    return pd.DataFrame(
        [
            (*pair, *quartiles(volumes[pair[0]] - volumes[pair[1]]), wilcoxon_p(*volumes[list(pair)].T.values))
            for pair in pairs
        ],
        columns=[
            "model",
            "against",
            "median_difference_ml",
            "lower_quartile_ml",
            "upper_quartile_ml",
            "wilcoxon_p",
        ],
    )


def _model_scores(voxels: Voxels, predicted: Forecast) -> dict[str, float]:
    """As in the paper, the AUCs leave out CSF, which is too easy."""
    tissue = voxels.is_tissue
    return {
        **area_scores(voxels.infarcted[tissue], voxels.mismatch[tissue], predicted.risks[tissue]),
        **volumes_ml(predicted),
        "unreachable_infarct_ml": voxels.unreachable_ml,
        **_call_scores(voxels, predicted.called, predicted.volume),
        **honesty_scores(predicted, voxels.infarcted, voxels.final_ml),
        **{f"risk_{name}": mean_within(predicted.risks, region) for name, region in voxels.regions.items()},
    }


def _call_scores(voxels: Voxels, called: Array, predicted_ml: float) -> dict[str, float]:
    error_ml = predicted_ml - voxels.final_ml
    return {
        "predicted_infarct_ml": predicted_ml,
        "final_infarct_ml": voxels.final_ml,
        "volume_error_ml": error_ml,
        "volume_error_percent": 100 * error_ml / voxels.final_ml if voxels.final_ml else np.nan,
    } | call_scores(voxels.infarcted, called)


def _baselines(result: Result, voxels: Voxels) -> dict[str, Array]:
    def delayed(name: str) -> Array:
        threshold_s, _ = hypoperfusion_rule(name, result.details["normal"][name])
        tissue = voxel_map(voxels.features.is_tissue, voxels.features.brain)
        return voxel_values(find_delayed(result.images[FEATURES[name]], threshold_s, tissue), voxels.mask)

    has_tmax, has_mtt = (name in result.details["normal"] for name in ("tmax", "mtt"))
    hypoperfused = delayed("tmax") if has_tmax else voxels.mismatch
    calls = {"thresholds": voxels.core | hypoperfused, "core": voxels.core}
    return calls | ({"mtt_lesion": delayed("mtt")} if has_mtt else {})
