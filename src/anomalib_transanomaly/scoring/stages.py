"""Scoring as a list of stages over named tensors. Torch runs the list, and an export traces each stage of it."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

from torch import Tensor

from anomalib_transanomaly.networks import Generator, State, full_precision
from anomalib_transanomaly.scene import IGNORED, THRESHOLDS, level_name, usual_input
from anomalib_transanomaly.settings import CLIP_LENGTH, CONTEXT
from anomalib_transanomaly.torch_model import squared_error

from .comparison import Comparison
from .cues import Cue
from .post_processor import CalibratedPostProcessor

Values = dict[str, Tensor]


class Stage(NamedTuple):
    """One step of scoring.

    Attributes:
        run: Given all values so far, it returns those that it adds.
        low_precision: It may run in bfloat16, and be quantised.
    """

    run: Callable[[Values], Values]
    low_precision: bool = False


def run_stages(stages: Iterable[Stage], values: Values) -> Values:
    """Return the values with everything that the stages add."""
    device = next(iter(values.values())).device
    for stage in stages:
        with nullcontext() if stage.low_precision else full_precision(device):
            values = values | stage.run(values)
    return values


def clip_values(clip: Sequence[State]) -> Values:
    """Name each part of a clip's five states by its frame's place in the clip."""
    return {f"{age}.{name}": part for age, state in enumerate(clip) for name, part in state.items()}


def relative_levels(post_processor: CalibratedPostProcessor, values: Values) -> Values:
    """Return each cue's map by its name, an amount's over its usual level."""
    cues = {}
    for cue in post_processor.all_cues():
        if (level := values.get(level_name(cue.name))) is None:
            continue
        if cue.least_usual:
            level = level / values[usual_input(cue.name)]
        cues[cue.name] = level.amax(dim=1, keepdim=True) if level.shape[1] > 1 else level
    return cues


def encoding_stages(generator: Generator, post_processor: CalibratedPostProcessor) -> list[Stage]:
    """Return what turns ``frame`` and ``previous``, in [-1, 1], into the rest of a frame's state."""
    cues = (Stage(partial(_encode_cue, cue), cue.low_precision) for cue in post_processor.all_cues())
    return [Stage(lambda values: generator.encode(values["frame"]), low_precision=True), *cues]


def scoring_stages(generator: Generator, post_processor: CalibratedPostProcessor) -> list[Stage]:
    """Return what turns ``clip_values`` and the scene's inputs into the fields of ``Scores``."""
    return [
        Stage(partial(_decode, generator), low_precision=True),
        Stage(partial(_compare, generator)),
        *(Stage(partial(_measure_cue, cue), cue.low_precision) for cue in post_processor.all_cues()),
        Stage(partial(_score, post_processor)),
    ]


def _clip(values: Values) -> list[State]:
    clip: list[State] = [{} for _ in range(CLIP_LENGTH)]
    for key, part in values.items():
        age, _, name = key.partition(".")
        if name:
            clip[int(age)][name] = part
    return clip


def _comparison(values: Values) -> Comparison:
    return Comparison(values["prediction"], values["error"], _clip(values), values.get("pace"))


def _encode_cue(cue: Cue, values: Values) -> Values:
    encoded = cue.encode(values["frame"], values["previous"])
    return {} if encoded is None else {cue.name: encoded}


def _decode(generator: Generator, values: Values) -> Values:
    context = _clip(values)[:CONTEXT]
    pace = generator.pace_logits(context)
    return {"output": generator.decode(context)} | ({} if pace is None else {"pace": pace})


def _compare(generator: Generator, values: Values) -> Values:
    *_, last, target = _clip(values)
    predicted = generator.to_frame(values["output"], last["frame"])
    return {"prediction": (predicted + 1) / 2, "error": squared_error(predicted, target["frame"])}


def _measure_cue(cue: Cue, values: Values) -> Values:
    level = cue(_comparison(values))
    return {} if level is None else {level_name(cue.name): level.float()}


def _score(post_processor: CalibratedPostProcessor, values: Values) -> Values:
    cues = relative_levels(post_processor, values)
    return post_processor(_comparison(values)._replace(cues=cues), values[THRESHOLDS], values.get(IGNORED))._asdict()
