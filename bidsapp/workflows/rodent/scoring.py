"""Out-of-sample scores of each scan, and the paper's summaries of them over animals."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

from bidsapp.fate.forecast import EVEN_ODDS, Forecast, is_called
from bidsapp.fate.honesty import coverage, honesty_scores
from bidsapp.fate.scores import call_scores, mean_within, paired_t_p
from bidsapp.imaging.image import Array, Image
from bidsapp.learning.metrics import Estimate, auc, bootstrap
from bidsapp.learning.roc import partial_area_index, roc_points
from bidsapp.workflows.rodent import NORMAL, TYPE_NAMES, VIABLE
from bidsapp.workflows.rodent.predict import filtered, forecast_maps, predict_risk, table_minutes
from bidsapp.workflows.rodent.samples import Sample
from bidsapp.workflows.rodent.tables import RATED_TYPES, Table

FALSE_RATES = np.linspace(0, 1, 101)
RATES = ("sensitivity", "specificity", "auc", "pai")
# The endings of metrics' names: the whole territory, and each tissue type that has an ROC curve.
REGIONS = ("", *(f"_{TYPE_NAMES[kind]}" for kind in RATED_TYPES))
ROC_METRICS = tuple(rate + region for region in REGIONS for rate in RATES)
RISK_METRICS = tuple(f"risk_{name}" for name in TYPE_NAMES.values())
OVERALL_METRICS = ("dice", "auc", "brier")
# By the name of their correlation with the predicted one.
MEASURED_VOLUMES = {"volume_r": "outcome_mm3", "histology_r": "infarct_volume_mm3"}
MIN_CORRELATED = 3


@dataclass(frozen=True)
class Scored:
    """One scan under a model that has not seen its animal."""

    sample: Sample
    forecast: Forecast
    scores: Mapping[str, float]
    # Sensitivity at `FALSE_RATES`, by region.
    curves: Mapping[str, Array]

    def maps(self) -> dict[str, Image]:
        return forecast_maps(self.forecast, self.sample.territory)


def score_sample(sample: Sample, table: Table) -> Scored:
    found = predict_risk(table.predictor, sample.values, sample.result.cells, sample.territory)
    return _score(sample, found, table.type_thresholds)


def score_threshold(sample: Sample, name: str) -> Scored:
    """No model at all: the tissue under a map's viability threshold, after the same filter."""
    called = filtered(sample.values[name], sample.territory) < VIABLE[name]
    return _score(sample, Forecast(called.astype(np.float32), EVEN_ODDS, called.sum() * sample.voxel_mm3), {})


def _score(sample: Sample, found: Forecast, type_thresholds: Mapping[int, float]) -> Scored:
    risks = np.pad(found.risks, (0, sample.missed))
    infarcted = np.pad(sample.infarcted, (0, sample.missed), constant_values=True)
    types = np.pad(sample.types, (0, sample.missed), constant_values=NORMAL)
    scores = _volume_scores(sample, found) | {
        name: mean_within(risks, types == kind) for name, kind in zip(RISK_METRICS, TYPE_NAMES, strict=True)
    }
    parts = [
        (types > 0, found.threshold),
        *((types == kind, type_thresholds.get(kind, found.threshold)) for kind in RATED_TYPES),
    ]
    curves = {}
    for region, (rows, threshold) in zip(REGIONS, parts, strict=True):
        truth, risk = infarcted[rows], risks[rows]
        own = {"auc": auc(truth, risk), "pai": partial_area_index(truth, risk), "threshold": threshold}
        own |= call_scores(truth, is_called(risk, threshold))
        own |= {} if truth.any() else {"dice": np.nan}  # one false call would score a sham 0
        scores |= {name + region: value for name, value in own.items()}
        if np.isfinite(scores[f"auc{region}"]):
            curves[region] = np.interp(FALSE_RATES, *roc_points(truth, risk))
    return Scored(sample, found, scores, curves)


def _volume_scores(sample: Sample, found: Forecast) -> dict[str, float]:
    return {
        "outcome_mm3": sample.outcome_mm3,
        "predicted_infarct_mm3": found.volume,
        "predicted_infarct_low_mm3": found.low,
        "predicted_infarct_high_mm3": found.high,
        "volume_error_percent": 100 * (found.volume / sample.outcome_mm3 - 1) if sample.outcome_mm3 else np.nan,
        **honesty_scores(found, sample.infarcted, sample.outcome_mm3, sample.missed),
    }


def score_rows(scored: Mapping[str, Sequence[Scored]], histology_mm3: Mapping[str, float | None]) -> pd.DataFrame:
    """A row for each model and animal."""
    rows = pd.DataFrame(
        {"participant_id": each.sample.animal, "session_id": f"ses-{each.sample.result.session}", "model": name}
        | {"infarct_volume_mm3": histology_mm3[each.sample.animal], **each.scores}
        for name, animals in scored.items()
        for each in animals
    )
    return rows.astype({"infarct_volume_mm3": float})


def summarise(rows: pd.DataFrame, seed: int) -> dict[str, Estimate]:
    """One model's means over animals, and how its volumes agree with the outcome's and with histology."""
    metrics = [*ROC_METRICS, "dice", "brier", *(f"threshold{region}" for region in REGIONS), *RISK_METRICS]
    metrics += ["predicted_infarct_mm3", *MEASURED_VOLUMES.values()]
    estimates = {metric: bootstrap(rows[metric], np.mean, seed) for metric in metrics}
    for name, measured in MEASURED_VOLUMES.items():
        estimates[name] = _correlation(rows["predicted_infarct_mm3"], rows[measured])
    estimates["volume_error_percent"] = bootstrap(rows["volume_error_percent"], np.median, seed)
    return estimates | {"interval_coverage": coverage(rows["interval_coverage"])}


def compare_models(rows: pd.DataFrame, tables: Sequence[str]) -> pd.DataFrame:
    """Paired t-tests between the models of one time, uncorrected. The paper's `tables` get all of its tests."""
    by_model = {str(name): each.set_index("participant_id") for name, each in rows.groupby("model", sort=False)}
    tests = []
    for first, second, metrics in _pairs(list(by_model), tables):
        ours, theirs = (each.to_numpy().T for each in by_model[first][metrics].align(by_model[second][metrics]))
        for metric, our, their in zip(metrics, ours, theirs, strict=True):
            test = {"difference": pd.Series(our - their).mean(), "p": paired_t_p(our, their)}
            tests.append({"model": first, "against": second, "metric": metric, **test})
    return pd.DataFrame(tests, columns=["model", "against", "metric", "difference", "p"])


def _pairs(names: Sequence[str], tables: Sequence[str]) -> Iterator[tuple[str, str, list[str]]]:
    for second, first in combinations(names, 2):
        if table_minutes(first) == table_minutes(second):
            more = (*ROC_METRICS, *RISK_METRICS) if first in tables and second in tables else ()
            yield first, second, list(dict.fromkeys([*OVERALL_METRICS, *more]))


def _correlation(first: pd.Series, second: pd.Series) -> Estimate:
    first, second = first[second.notna()], second[second.notna()]
    if len(first) < MIN_CORRELATED or first.nunique() < 2 or second.nunique() < 2:
        return Estimate(np.nan)
    pearson = stats.pearsonr(first, second)
    return Estimate(float(pearson.statistic), *map(float, pearson.confidence_interval()))
