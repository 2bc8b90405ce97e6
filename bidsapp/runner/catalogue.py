"""The models that `--model` names, and the choice among them for each case."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from bidsapp.datasets.models import model_id
from bidsapp.errors import DataError
from bidsapp.learning.model_file import METHOD, Model
from bidsapp.workflows import Workflow, column
from bidsapp.workflows.contract import Finding, Result
from bidsapp.workflows.options import Options

NAME, REASON, ID = "model_name", "model_choice", "model_id"
CHOICE_COLUMNS = {
    NAME: column("The model that was taken from the folder"),
    REASON: column("Why that model was taken, and the others were not"),
}


@dataclass(frozen=True)
class Choice:
    name: str
    reason: str


@dataclass(frozen=True)
class Catalogue:
    workflow: Workflow
    # By name. One that the user pointed at has the name "", and is used for everyone.
    models: Mapping[str, Model]

    @property
    def named(self) -> Model | None:
        return self.models.get("")

    @cached_property
    def ids(self) -> dict[str, str]:
        return {name: model_id(model) for name, model in self.models.items()}

    @property
    def table_columns(self) -> list[str]:
        return sorted({name for model in self.models.values() for name in (*model.table_columns, *model.group)})

    def check_definitions(self, definitions: Mapping[str, str], source: str) -> None:
        for name, model in self.models.items():
            model.check_definitions(definitions, f"{source} ({name})" if name else source)

    def name_used(self, result: Result) -> str | None:
        """The name of the model behind a stored result, if one was chosen."""
        name = result.metrics.get(NAME)
        return "" if self.named else name if isinstance(name, str) else None

    def predict(self, results: Sequence[Result], options: Options) -> list[Result]:
        """One case's predictions, which say what model made them."""
        choice = self.choose(results)
        model, metrics = self.models[choice.name], {ID: self.ids[choice.name]}
        metrics |= {} if self.named else {NAME: choice.name, REASON: choice.reason}
        doubts = [
            Finding("warn", f"the model is for {name} = {value}, but the table says {own}")
            for name, value in model.group.items()
            if (own := " and ".join(values_of(results, name))) not in ("", value)
        ]
        doubts += [Finding("warn", text) for text in method_warnings(self.workflow, model)]
        return [
            replace(each, metrics={**each.metrics, **metrics}, findings=[*each.findings, *doubts])
            for each in self.workflow.function("predict")(results, model, options)
        ]

    def choose(self, results: Sequence[Result]) -> Choice:
        """Of the models that fit a case, the one that uses all that any other does. Anything less is a tie."""
        if self.named:
            return Choice("", "")
        refused = {name: why for name, model in self.models.items() if (why := self._misfit(model, results))}
        uses = {name: self._uses(model, results) for name, model in self.models.items() if name not in refused}
        if not uses:
            raise DataError(f"no model in the folder fits: {_listed(refused)}")
        name = self._best(uses)
        for other in uses.keys() - {name}:
            unused = _names(uses[name] - uses[other])
            refused[other] = f"does not use {', '.join(unused)}" if unused else "was made for more inputs"
        group = self.models[name].group
        # That it is for this group says enough about those for the other groups.
        refused = {k: why for k, why in refused.items() if not _are_apart(self.models[k].group, group)}
        reasons = [f"is for {key} = {value}" for key, value in group.items()]
        reasons.append(f"uses {', '.join(each for each in _names(uses[name]) if each not in group)}")
        return Choice(name, "; ".join(filter(None, [f"it {' and '.join(reasons)}", _listed(refused)])))

    def _best(self, uses: Mapping[str, set[tuple[str, str]]]) -> str:
        questions = {name: f"predicts {self.models[name].description}" for name in uses}
        if len(set(questions.values())) > 1:
            raise DataError(f"the folder's models differ in outcome ({_listed(questions)}); name one with --model")
        best = [name for name in uses if not any(uses[name] < other for other in uses.values())]
        if all(uses[name] == uses[best[0]] for name in best):
            idle = {name: _done_without(self.models[name], _names(uses[name])) for name in best}
            best = [name for name in best if not any(other < idle[name] for other in idle.values())]
        if len(best) > 1:
            shared = set.intersection(*(uses[name] for name in best))
            extras = {name: ", ".join(_names(uses[name] - shared)) for name in best}
            rivals = " and ".join(f"{name} (with {own})" if own else name for name, own in extras.items())
            raise DataError(f"the models {rivals} fit equally well; name one with --model, or move the others")
        return best[0]

    def _misfit(self, model: Model, results: Sequence[Result]) -> str | None:
        for name, value in model.group.items():
            if (own := values_of(results, name)) != [value]:
                return f"is for {name} = {value}, not {' and '.join(own) or 'n/a'}"
        missing = [self.workflow.function("predict", "missing_inputs")(result, model) for result in results]
        return f"needs {', '.join(missing[0])}" if all(missing) else None

    def _uses(self, model: Model, results: Sequence[Result]) -> set[tuple[str, str]]:
        """(stem, input) for all that the model would read. Being made for this group counts as one more."""
        missing, used = (self.workflow.function("predict", name) for name in ("missing_inputs", "used_inputs"))
        inputs = {(r.stem, name) for r in results if not missing(r, model) for name in used(r, model)}
        return inputs | {(stem, name) for stem, _ in inputs for name in model.group}


def method_warnings(workflow: Workflow, model: Model) -> list[str]:
    """One sentence if the method behind the model's features has changed since it was trained; else none."""
    if not model.is_older_than({METHOD: str(workflow.method_version)}):
        return []
    trained_with = int(model.definitions[METHOD])
    changes = ", and ".join(workflow.changes_since(trained_with)) or "the features are measured differently"
    return [
        f"the model was trained with method {trained_with}, which has changed: in method "
        f"{workflow.method_version}, {changes}; its predictions may be off until it is trained again"
    ]


def values_of(results: Sequence[Result], column: str) -> list[str]:
    """The different values that a case's visits have in a table column."""
    return sorted({value for result in results if (value := result.cells.category(column))})


def _are_apart(group: Mapping[str, str], other: Mapping[str, str]) -> bool:
    return any(other.get(column, value) != value for column, value in group.items())


def _done_without(model: Model, inputs: Sequence[str]) -> set[str]:
    """What the model was made to use, but would do without: covariates, and its fullest predictor's features."""
    feature_sets = [set(each.features) for each in model.predictors.values() if not each.calibrations]
    fullest = max(feature_sets, key=len, default=set())
    enough = min((each for each in feature_sets if fullest.intersection(inputs) <= each), key=len, default=fullest)
    return (fullest - enough if enough < fullest else set()) | (set(model.table_columns) - set(inputs))


def _names(uses: set[tuple[str, str]]) -> list[str]:
    return sorted({name for _, name in uses})


def _listed(reasons: Mapping[str, str]) -> str:
    return "; ".join(f"{name} {reason}" for name, reason in sorted(reasons.items()))
