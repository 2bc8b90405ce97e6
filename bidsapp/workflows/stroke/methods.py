"""The methods paragraph and its sources, for the steps that a run took."""

from collections.abc import Iterator, Sequence

from bidsapp.fate.names import ADC, FINAL
from bidsapp.workflows.contract import Result
from bidsapp.workflows.stroke import FOLLOW_UP, TRACE

JONSDOTTIR = (
    "Jonsdottir KY, Østergaard L, Mouridsen K. Predicting tissue outcome from acute stroke magnetic resonance "
    "imaging: improving model performance by optimal sampling of training data. Stroke 2009;40:3006-3011."
)
MOURIDSEN = (
    "Mouridsen K et al. Automatic selection of arterial input function using cluster analysis. "
    "Magn Reson Med 2006."
)
WU = (
    "Wu O et al. Tracer arrival timing-insensitive technique for estimating flow in MR perfusion-weighted imaging "
    "using singular value decomposition with a block-circulant deconvolution matrix. Magn Reson Med 2003."
)
ALBERS = (
    "Albers GW et al. Thrombectomy for stroke at 6 to 16 hours with selection by perfusion imaging. "
    "N Engl J Med 2018."
)
BOXERMAN = (
    "Boxerman JL, Schmainda KM, Weisskoff RM. Relative cerebral blood volume maps corrected for contrast agent "
    "extravasation significantly correlate with glioma tumor grade, whereas uncorrected maps do not. AJNR 2006."
)
FONOV = "Fonov V et al. Unbiased average age-appropriate atlases for pediatric studies. NeuroImage 2011."
# By the words that cite them.
SOURCES = {
    "Fonov 2011": FONOV,
    "Jonsdottir 2009": JONSDOTTIR,
    "Mouridsen 2006": MOURIDSEN,
    "Boxerman 2006": BOXERMAN,
    "Wu 2003": WU,
    "Albers 2018": ALBERS,
}

DWI_STEPS = {
    "restored_slices": "Spoiled DWI slices were restored from the other volumes of their b-value.",
    "estimated_slices": "DWI slices that no other volume shows were brought into line with their neighbours.",
    "motion": "The DWI's volumes were rigidly realigned.",
}
PERFUSION_STEPS = {
    "refilled_slices": "Spoiled slices of the DSC series were interpolated in time.",
    "frame_timing": "The DSC series was interpolated to evenly spaced frames.",
    "motion": "The DSC series was corrected for motion and converted to concentration.",
    "slice_timing": "Its slice timing was corrected.",
    "leakage": "Contrast leakage was fitted and removed (after Boxerman 2006).",
    "given_input": "The arterial input was measured in the user's mask.",
    "clustered_input": "The arterial input was found by cluster analysis (Mouridsen 2006).",
    "osvd": "CBF, CBV, MTT and Tmax came from oSVD (Wu 2003).",
    "ready_maps": "The perfusion maps were supplied ready-made.",
    "alignment": "The perfusion maps were rigidly aligned to the DWI.",
}
DEFUSE = "The DEFUSE 3 profile was judged with the core's part under an ADC of 620×10⁻⁶ mm²/s (Albers 2018)."
FEATURES = (
    "Each map was normalised to normal-appearing white matter, contralateral where possible, as a ratio or, "
    "for times, a difference (Jonsdottir 2009)."
)


def describe(results: Sequence[Result], with_model: bool = True) -> tuple[str, list[str]]:
    """The paragraph on what was done to these scans, and the sources that it cites."""
    sentences: list[str] = []
    for step in (_anatomy, _core, _perfusion, _hypoperfusion, _outcome):
        sentences += dict.fromkeys(sentence for result in results for sentence in step(result))
    text = " ".join([*sentences, FEATURES] if with_model else sentences)
    return text, [source for mention, source in SOURCES.items() if mention in text]


def _is_given(result: Result, mask: str) -> bool:
    return mask in str(result.metrics.get("mask_source")).split(", ")


def _anatomy(result: Result) -> Iterator[str]:
    yield from (DWI_STEPS[step] for step in result.details.get("dwi_steps", ()))
    image = "the diffusion-weighted image" if TRACE in result.images else "the ADC map"
    yield "The brain mask was the user's." if _is_given(result, "brain") else f"The brain was found on {image}."
    yield "The midline came from a linear registration to the symmetric ICBM 152 template (Fonov 2011)."


def _core(result: Result) -> Iterator[str]:
    if _is_given(result, "lesion"):
        yield "The core was the supplied outline."
    else:
        read = " and ".join(name for key, name in ((TRACE, "the trace"), (ADC, "the ADC")) if key in result.images)
        yield f"The core was found on {read} by a U-Net that was trained on synthetic infarcts."
    if "to_standard" in result.details:
        yield "Its territories and structures were read from maps in the template's space."


def _perfusion(result: Result) -> Iterator[str]:
    return (PERFUSION_STEPS[step] for step in result.details.get("perfusion_steps", ()))


def _hypoperfusion(result: Result) -> Iterator[str]:
    if _is_given(result, "hypoperfusion"):
        yield "The hypoperfusion was the supplied outline."
    elif rule := result.metrics.get("hypoperfusion_rule"):
        yield f"Hypoperfusion is the tissue with {rule}."
    if result.metrics.get("target_mismatch") is not None:
        yield DEFUSE


def _outcome(result: Result) -> Iterator[str]:
    if FOLLOW_UP in result.images:
        yield "The final infarct's outline was moved to the DWI by rigid alignment of the follow-up scan."
    elif FINAL in result.images:
        yield "The final infarct was supplied as an outline on the DWI's grid."
