"""Models and atlas sets of 0.1.0 open, and predict as they did."""

import json
from dataclasses import replace

import pytest

from bidsapp.datasets.atlas_heads import load_heads
from bidsapp.datasets.atlases import find_atlas
from bidsapp.datasets.models import read_model
from bidsapp.errors import DataError
from bidsapp.runner.catalogue import Catalogue
from bidsapp.runner.plan import feature_definitions
from bidsapp.runner.store import Store
from bidsapp.workflows import NAMES, load_workflow
from tests.compatibility.released import RELEASED, RELEASED_METHODS, expected_row, model_path

MODELS = [(path.parents[1].name, path.parent.name) for path in sorted(RELEASED.rglob("model.json"))]


def predict_from_stored_features(workflow, learner):
    store = Store(RELEASED / workflow.name / "out", workflow.name, "sub-01")
    (case,) = store.cases()
    catalogue = Catalogue(workflow, {"": read_model(model_path(workflow.name, learner))})
    catalogue.check_definitions(feature_definitions(workflow, workflow.options()), learner)
    (result,) = catalogue.predict(store.results(store.load(case, "extract")), workflow.options())
    return result


def method_warnings(result):
    return [each for each in result.findings if "trained with method" in each.text]


@pytest.mark.parametrize(("name", "learner"), MODELS)
def test_the_same_features_give_the_same_prediction(name, learner):
    result = predict_from_stored_features(load_workflow(name), learner)
    expected = expected_row(name, learner)
    predicted = [column for column in expected if column.startswith(("p_", "predicted_", "paper_"))]
    assert len(predicted) > 3
    for column in predicted:
        assert result.metrics[column] == pytest.approx(expected[column], rel=1e-4, abs=1e-6), column


@pytest.mark.parametrize("name", NAMES)
def test_a_model_warns_only_once_its_method_has_changed_and_says_how(name):
    version = RELEASED_METHODS[name]
    changes = {version: "an old change", version + 1: "the brain is found anew"}
    unchanged = replace(load_workflow(name), method_version=version, method_changes=changes)
    assert not method_warnings(predict_from_stored_features(unchanged, "logistic"))
    changed = replace(unchanged, method_version=version + 1)
    (warning,) = method_warnings(predict_from_stored_features(changed, "logistic"))
    assert warning.level == "warn"
    assert "the brain is found anew" in warning.text
    assert "an old change" not in warning.text


def test_a_model_of_a_newer_method_is_refused():
    with pytest.raises(DataError, match="trained with method 2"):
        predict_from_stored_features(replace(load_workflow("rodent"), method_version=1), "lookup")


@pytest.mark.parametrize("name", NAMES)
def test_every_method_since_the_first_release_says_what_it_changed(name):
    workflow = load_workflow(name)
    assert sorted(workflow.method_changes) == list(range(RELEASED_METHODS[name] + 1, workflow.method_version + 1))


def test_a_prepared_atlas_set_opens_as_the_one_that_its_models_name():
    expected = json.loads((RELEASED / "expected_atlas.json").read_text())
    atlas = find_atlas(str(RELEASED / "atlas"))
    assert atlas.fingerprint == expected["fingerprint"]
    assert load_heads(atlas)["child"].brain.data.sum() == expected["brain_voxels"]
