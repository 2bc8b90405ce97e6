"""What a validation found, with the tables that the group step saves."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from bidsapp.imaging.image import Image
from bidsapp.learning.lookup import LookupFit
from bidsapp.learning.metrics import Estimate
from bidsapp.learning.model_file import Predictor
from bidsapp.learning.validation import performance_table
from bidsapp.workflows.rodent import RodentOptions
from bidsapp.workflows.rodent.predict import SELECTED, best_predictor, paper_tables, table_minutes
from bidsapp.workflows.rodent.samples import Herd
from bidsapp.workflows.rodent.scoring import Scored, compare_models, score_rows, summarise

RISK_LEVELS = (0.5, 0.9)
# The design of a validation that trains nothing.
SAVED_MODEL = "the saved model"


@dataclass(frozen=True)
class Validation:
    herd: Herd
    # By name, such as `boosting_30min`. Models without a test animal are absent from `scored`.
    scored: Mapping[str, Sequence[Scored]]
    predictors: Mapping[str, Predictor]
    # How the test animals were kept apart, in words.
    design: str
    options: RodentOptions
    # The logistic model's, by minutes.
    coefficients: Mapping[int, pd.DataFrame] = field(default_factory=dict)

    @property
    def is_trained(self) -> bool:
        return self.design != SAVED_MODEL

    @cached_property
    def table(self) -> str:
        """The paper's with most features, at the earliest time that most animals have. No score chooses it."""
        counts = {name: len(self.scored.get(name, ())) for name in paper_tables(self.predictors)}
        usual = [name for name, count in counts.items() if 2 * count > max(counts.values())]
        return min(usual, key=lambda name: (table_minutes(name), -len(self.predictors[name].features)))

    @property
    def minutes(self) -> int:
        return table_minutes(self.table)

    @property
    def selected(self) -> str:
        """What the saved model predicts with at that time: in each fold, the winner among its training animals."""
        return best_predictor(self.predictors, self.table)

    @property
    def leaders(self) -> list[str]:
        return list(dict.fromkeys([self.selected, self.table]))

    @property
    def contenders(self) -> list[str]:
        """All that were scored at that time."""
        return [name for name in self.scored if table_minutes(name) == self.minutes]

    @property
    def rivals(self) -> list[str]:
        """The paper's tables among them."""
        return [name for name in self.contenders if name in self.lookups]

    @cached_property
    def rows(self) -> pd.DataFrame:
        return score_rows(self.scored, {animal.id: animal.histology_mm3 for animal in self.herd.animals})

    @cached_property
    def estimates(self) -> dict[str, dict[str, Estimate]]:
        return {name: summarise(self.rows_of(name), self.options.random_seed) for name in self.scored}

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        return compare_models(self.rows, list(self.lookups))

    @property
    def lookups(self) -> dict[str, LookupFit]:
        tables = paper_tables(self.predictors)
        return {name: each.fit for name, each in tables.items() if isinstance(each.fit, LookupFit)}

    def rows_of(self, name: str) -> pd.DataFrame:
        return self.rows[self.rows["model"] == name]

    def risk_levels(self) -> pd.DataFrame:
        """The ADC and the CBF at which each time's risk is 50% and 90%."""
        return pd.DataFrame(
            {"minutes": table_minutes(name), "feature": self.predictors[name].features[0]}
            | {f"at_{100 * level:.0f}_percent": fit.value_at(level) for level in RISK_LEVELS}
            for name, fit in self.lookups.items()
            if fit.n_features == 1
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        bins = [_bin_rows(name, self.predictors[name].features, fit) for name, fit in self.lookups.items()]
        paper = self.rows_of(self.table)[["participant_id"]].assign(
            paper_infarct_mm3=self.rows["predicted_infarct_mm3"]
        )
        coefficients = [each.assign(minutes=minutes) for minutes, each in self.coefficients.items()]
        tables = {
            "predictions": self.rows_of(self.selected).merge(paper, "left", "participant_id"),
            "performance": performance_table({SELECTED: self.estimates[self.selected], **self.estimates}),
            "scores": self.rows,
            "comparisons": self.comparisons,
            "coefficients": pd.concat(coefficients or [pd.DataFrame()]),
            "risk_levels": self.risk_levels(),
            "probability_tables": pd.concat(bins or [pd.DataFrame()]),
        }
        return {name: table for name, table in tables.items() if len(table)}

    def maps(self) -> Iterator[tuple[str, str, Image]]:
        for each in self.scored[self.selected]:
            for name, image in each.maps().items():
                yield each.sample.result.stem, name, image


def _bin_rows(name: str, features: Sequence[str], fit: LookupFit) -> pd.DataFrame:
    """The bins that hold voxels, by their centres."""
    centres = np.meshgrid(*(bins.centres for bins in fit.bins), indexing="ij")
    columns = {"adc": np.nan, "cbf": np.nan} | {
        key: each.ravel() for key, each in zip(features, centres, strict=True)
    }
    counts = {"voxels": fit.cases.ravel(), "infarcted": fit.positives}
    values = {"probability": fit.probabilities.ravel(), "density": fit.density.ravel()}
    return pd.DataFrame({"model": name, **columns, **counts, **values})[fit.cases.ravel() > 0]
