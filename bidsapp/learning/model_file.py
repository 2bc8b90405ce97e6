"""`model.json`: a model as plain data, with no pickle, participant label or path."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, FiniteFloat, JsonValue, ValidationError, model_validator

from bidsapp import __version__
from bidsapp.errors import DataError
from bidsapp.learning.boosting import BoostingFit
from bidsapp.learning.calibration import Calibration
from bidsapp.learning.learner import Record
from bidsapp.learning.logistic import LogisticFit
from bidsapp.learning.lookup import LookupFit

FORMAT_VERSION = 1
# The definition that holds the version of the workflow's method.
METHOD = "method"
# The mean and SD of two participants would give both their values away.
MIN_SUMMARISED = 3

# Every kind of fitted learner that a model file can hold.
AnyFit = Annotated[BoostingFit | LogisticFit | LookupFit, Field(discriminator="kind")]


class Span(Record):
    """The range of a quantity in the training cohort."""

    low: FiniteFloat
    high: FiniteFloat

    @classmethod
    def of(cls, values: ArrayLike) -> Self:
        return cls(low=float(np.min(values)), high=float(np.max(values)))


class Moments(Record):
    """A quantity across the training participants, on the scale on which cohorts are compared."""

    count: int = Field(ge=MIN_SUMMARISED)
    mean: FiniteFloat
    sd: FiniteFloat = Field(ge=0)


class Predictor(Record):
    """A fitted learner, the features that it takes in order, and its operating threshold."""

    features: list[str] = Field(min_length=1)
    fit: AnyFit
    # A probability at or above it is a positive call. None: the model makes no call.
    threshold: Annotated[float, Field(ge=0, le=1)] | None
    # Of a voxel model. The first whose covariates are known makes a probability of the fit's risk.
    calibrations: list[Calibration] = []

    @model_validator(mode="after")
    def _takes_its_features(self) -> Self:
        if self.fit.n_features != len(self.features):
            raise ValueError(f"{len(self.features)} features for a fit that takes {self.fit.n_features}")
        if self.calibrations and self.calibrations[-1].covariates:
            raise ValueError("the last calibration must need no covariates")
        return self


class Model(Record):
    format_version: Literal[1] = 1
    software_version: str = __version__
    workflow: str
    # The name of the outcome in tables, and what it means in words.
    outcome: str = Field(pattern=r"^\w+$")
    description: str
    simulated: bool
    # What gave the features their meaning: the method's version, the atlas, the segmenter...
    definitions: dict[str, str]
    predictors: dict[str, Predictor] = Field(min_length=1)
    # The columns of participants.tsv or the sessions table that a prediction reads, in lower case with _.
    table_columns: list[str] = []
    # From --group-by: the column and the value that all its participants had.
    group: dict[str, str] = {}
    # The training cohort's features and acquisition, which a validation compares its own with.
    cohort: dict[str, Moments] = {}
    # A short hash of each training scan, by which a validation tells that it has been seen before.
    fingerprints: list[str] = []
    # Of features, and of acquisition properties such as voxel size and noise.
    ranges: dict[str, Span] = {}
    # Out-of-sample figures.
    validation: dict[str, FiniteFloat] = {}
    # Whatever else the workflow needs in order to predict and report.
    settings: dict[str, JsonValue] = {}

    def outside_ranges(self, values: Mapping[str, Any], margin: float = 0, relative: float = 0) -> list[str]:
        """Describe each value that is outside its training range by more than a slack.

        The slack is `margin` of that range, plus `relative` of its upper end.
        """
        found = []
        for name, span in self.ranges.items():
            value = values.get(name)
            slack = margin * max(span.high - span.low, 1e-3 * abs(span.high)) + relative * abs(span.high)
            if value is not None and not span.low - slack <= value <= span.high + slack:
                found.append(f"{name} {value:.4g} (trained on {span.low:.4g} to {span.high:.4g})")
        return found

    def is_older_than(self, definitions: Mapping[str, str]) -> bool:
        """Whether it was trained on features from an earlier version of the method."""
        own, current = self.definitions.get(METHOD, ""), definitions.get(METHOD, "")
        return own.isdecimal() and current.isdecimal() and int(own) < int(current)

    def check_definitions(self, definitions: Mapping[str, str], source: str) -> None:
        """Refuse features that mean something else than in training. A later method measures the same things."""
        for name, value in self.definitions.items():
            if name == METHOD and self.is_older_than(definitions):
                continue
            if definitions.get(name) != value:
                raise DataError(
                    f"{source}: the model was trained with {name} {value}, but these features are made with "
                    f"{name} {definitions.get(name)}; use the same options, or train it again"
                )


def parse_model(content: Mapping[str, Any], source: str) -> Model:
    version = content.get("format_version")
    if not isinstance(version, int):
        raise DataError(f"{source}: not a brainrisk model (it has no format_version)")
    if version > FORMAT_VERSION:
        raise DataError(f"{source}: model format {version} is newer than this release reads; upgrade brainrisk")
    try:
        return Model.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise DataError(f"{source}: damaged model file ({place}: {first['msg']})") from error
