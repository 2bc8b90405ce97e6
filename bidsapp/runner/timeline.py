"""Which of a participant's visits came before which, for a workflow that compares them."""

from collections.abc import Mapping

from bidsapp.datasets.index import Participant
from bidsapp.datasets.times import minutes_in_order
from bidsapp.errors import DataError
from bidsapp.runner.store import Recipe, Store

UNKNOWN_ORDER = "give each session its own acq_time in the sessions table"

# By the name of a case of one visit: its session, and the recipe of its extraction.
Extractions = Mapping[str, tuple[str | None, Recipe]]


def stored_extractions(store: Store, like: Recipe) -> Extractions:
    """The finished ones that were made in the same way as `like`."""
    manifests = {name: manifest for name in store.cases() if (manifest := store.load(name, "extract"))}
    return {
        name: (each.results[0].session, each.recipe)
        for name, each in manifests.items()
        if each.results and (each.recipe.definitions, each.recipe.options) == (like.definitions, like.options)
    }


def change_recipes(participant: Participant, extractions: Extractions) -> dict[str, Recipe]:
    """A recipe for each visit but the first.

    Its facts are `earlier`, the names of the cases before it, latest first, each with the minutes since;
    or else `unordered`, the reason why that is not known.
    """
    if len(extractions) < 2:
        return {}
    keys = {name: recipe.key for name, (_, recipe) in extractions.items()}
    try:
        minutes = minutes_in_order(
            {name: participant.cells(session) for name, (session, _) in extractions.items()}
        )
        reason = UNKNOWN_ORDER
    except DataError as error:
        minutes, reason = None, str(error).removeprefix(f"{participant.folder}/")
    if minutes is None:
        return {name: Recipe(facts={"unordered": reason}, upstream=[key]) for name, key in keys.items()}
    recipes = {}
    for name, time in minutes.items():
        if earlier := [(other, time - then) for other, then in reversed(minutes.items()) if then < time]:
            upstream = [keys[name], *(keys[other] for other, _ in earlier)]
            recipes[name] = Recipe(facts={"earlier": earlier}, upstream=upstream)
    return recipes
