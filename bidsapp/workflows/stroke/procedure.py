"""From a set of patients to their predictors: the paper's sweep, boosting, and the contest between them."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

from bidsapp.fate.contest import Contest, Entrant, Participants
from bidsapp.fate.covariates import cohort_values
from bidsapp.fate.forecast import EVEN_ODDS
from bidsapp.fate.sample import fit_boosting
from bidsapp.learning.model_file import Predictor
from bidsapp.workflows.stroke import StrokeOptions
from bidsapp.workflows.stroke.patients import Patient
from bidsapp.workflows.stroke.predict import PAPER
from bidsapp.workflows.stroke.sweep import Sweep

SELECTED, LOGISTIC, BOOSTING = "selected", "logistic", "boosting"


class Procedure:
    """Patients are numbers: first those who can be trained on, then those who only calibrate."""

    def __init__(
        self,
        patients: Sequence[Patient],
        names: Sequence[str],
        options: StrokeOptions,
        map: Callable[..., Iterable[Any]] = map,
    ) -> None:
        self.patients = sorted(patients, key=lambda patient: not patient.can_teach)
        self.names, self.learner, self.everyone = list(names), options.learner, tuple(range(len(patients)))
        self.sweep = Sweep([each.strata for each in self.patients if each.can_teach], options.random_seed)
        self.fraction = cache(lambda training: self.sweep.best_fraction(self._teachers(training)))
        self.covariates, self.values = cohort_values([p.result.cells for p in self.patients], options.covariates)
        samples, features = [each.sample for each in self.patients], list(self.patients[0].sample.columns)

        def boost(training: Participants, _: None) -> Any:
            return fit_boosting(
                [samples[each] for each in self._teachers(training)], features, options.random_seed
            )

        entrants = {
            LOGISTIC: Entrant(
                names, lambda training, at: self.sweep.fit(self._teachers(training), at), self.fraction
            ),
            BOOSTING: Entrant(features, boost),
        }
        if self.learner == LOGISTIC:
            del entrants[BOOSTING]
        held_out = self._held_out()
        self.contest = Contest(entrants, samples, held_out, self.covariates, self.values, map)
        self.verdict = cache(self.contest.verdict)
        # For each patient, the others whom its models are trained on.
        self.training_sets = {
            patient: tuple(each for each in self.everyone if each not in fold)
            for fold in held_out
            for patient in fold
        }

    def prepare(self, trainings: Iterable[Participants]) -> None:
        """Make all that these sets' `predictors` need, through `map`. It only saves time."""
        distinct, map = list(dict.fromkeys(trainings)), self.contest.map
        self.sweep.prepare([self._teachers(each) for each in distinct], map)
        list(map(self.fraction, distinct))
        for name in self.contest.entrants:
            self.contest.prepare(name, distinct)
        list(map(self.verdict, distinct))

    def winner(self, training: Participants) -> str:
        return self.learner or self.verdict(training).winner

    def predictors(self, training: Participants) -> dict[str, Predictor]:
        """By the model's name in the tables. Only M_0's fraction knows of patients outside `training`."""
        calibrated, fractions = self.verdict(training).predictors, {PAPER: self.fraction(training)}
        if len(self.sweep.fractions) > 1:
            fractions |= {"M_0": self.fraction(self.everyone), "M_C": 0.0, "M_P": 1.0}
        fits = self.sweep.fits(self._teachers(training))
        balanced = {
            name: Predictor(features=self.names, fit=fits[fraction], threshold=EVEN_ODDS)
            for name, fraction in fractions.items()
        }
        return {SELECTED: calibrated[self.winner(training)], **dict(sorted(calibrated.items())), **balanced}

    def _teachers(self, training: Participants) -> Participants:
        return tuple(each for each in training if each < len(self.sweep.samples))

    def _held_out(self) -> list[Participants]:
        """The sweep's folds, with the other patients dealt out among them."""
        teachers = self.sweep.everyone
        trainings = dict.fromkeys(self.sweep.training_sets(teachers).values())
        others = self.everyone[len(teachers) :]
        return [
            (*(each for each in teachers if each not in training), *others[number :: len(trainings)])
            for number, training in enumerate(trainings)
        ]
