"""The training loop. Each round has its own seed and ends in a checkpoint, so resuming changes nothing."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.optim import Optimizer

from bidsapp.imaging.image import Array
from training.lesion_network.muon import Muon
from training.lesion_network.network import UNet, segmentation_loss
from training.lesion_network.samples import draw_slices
from training.lesion_network.sources import Sources, Volunteer

logger = logging.getLogger(__name__)

PATIENTS_PER_ROUND = 32
BATCH_SIZE = 16
CROP_PIXELS = (64, 80)
WEIGHT_DECAY = 0.05
MAX_GRADIENT_NORM = 1.0

# One slice's inputs, (channel, x, y), and its truth, (3, x, y).
Example = tuple[Array, Array]


@dataclass(frozen=True)
class Phase:
    """Rounds with one set of hosts, over which the learning rate falls in a straight line."""

    rounds: range
    learning_rates: tuple[float, float]
    volunteers: Sequence[Volunteer] = ()

    def learning_rate(self, progress: float) -> float:
        """`progress` counts rounds, and parts of a round, from the start of the first phase."""
        warm_up = min(progress + 0.02, 1)
        return warm_up * float(np.interp(progress, (self.rounds.start, self.rounds.stop), self.learning_rates))


def train(phase: Phase, sources: Sources, seed: int, checkpoint: Path, start_from: Path | None = None) -> UNet:
    """Run the rounds that `checkpoint` lacks. Without one, begin at `start_from`, or else from new weights."""
    torch.manual_seed(seed)
    network = UNet().to(memory_format=torch.channels_last)  # type: ignore[call-overload, unused-ignore]
    optimizers = _optimizers(network)
    first = phase.rounds.start
    if saved := (checkpoint if checkpoint.exists() else start_from):
        state = torch.load(saved)
        network.load_state_dict(state["network"])
        for optimizer, own in zip(optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(own)
        first = state["rounds"]

    def draw_patients(number: int) -> list[Example]:
        rngs = np.random.default_rng([seed, number]).spawn(PATIENTS_PER_ROUND)
        patients = (draw_slices(sources, phase.volunteers, rng) for rng in rngs)
        return [example for X, y in patients for example in zip(X, y, strict=True)]

    if first >= phase.rounds.stop:
        return network
    # A patient takes about as long to make as to learn from, so each serves two rounds, in other crops.
    # Meanwhile the next ones are made on the second core.
    with ThreadPoolExecutor(1) as executor:
        newer, upcoming = draw_patients(first), executor.submit(draw_patients, first + 1)
        for number in range(first, phase.rounds.stop):
            older, newer = newer, upcoming.result()
            upcoming = executor.submit(draw_patients, number + 2)
            examples = older + newer
            rng = np.random.default_rng([seed, number])
            batches = rng.permutation(len(examples)).reshape(-1, BATCH_SIZE)
            losses = []
            for step, batch in enumerate(batches):
                rate = phase.learning_rate(number + step / len(batches))
                inputs, truth = _to_tensors([_crop_and_flip(examples[index], rng) for index in batch])
                losses.append(_step(network, optimizers, rate, inputs, truth))
            states = [optimizer.state_dict() for optimizer in optimizers]
            state = {"network": network.state_dict(), "optimizers": states, "rounds": number + 1}
            torch.save(state, checkpoint.with_suffix(".partial"))
            checkpoint.with_suffix(".partial").replace(checkpoint)
            logger.info(
                "%s: round %d of %d, loss %.3f", checkpoint.stem, number + 1, phase.rounds.stop, np.mean(losses)
            )
    return network


def average_weights(*checkpoints: Path) -> UNet:
    """The network whose weights are the mean of these checkpoints'."""
    states = [torch.load(path)["network"] for path in checkpoints]
    network = UNet()
    network.load_state_dict({name: sum(state[name] for state in states) / len(states) for name in states[0]})
    return network


def _crop_and_flip(example: Example, rng: Generator) -> Example:
    inputs, truth = example
    left, front = rng.integers(np.subtract(inputs.shape[1:], CROP_PIXELS) + 1)
    window = np.s_[:, left : left + CROP_PIXELS[0], front : front + CROP_PIXELS[1]]
    step = rng.choice([-1, 1])
    return inputs[window][:, ::step], truth[window][:, ::step]


def _to_tensors(batch: Sequence[Example]) -> tuple[Tensor, Tensor]:
    inputs, truth = (torch.from_numpy(np.stack(each)) for each in zip(*batch, strict=True))
    return inputs.contiguous(memory_format=torch.channels_last), truth.float()


def _optimizers(network: UNet) -> list[Optimizer]:
    """Muon for the 3×3 kernels, and AdamW for the few other weights."""
    kernels = [each for each in network.parameters() if each.shape[2:] == (3, 3)]
    others = [each for each in network.parameters() if each.shape[2:] != (3, 3)]
    return [Muon(kernels, WEIGHT_DECAY), torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0, fused=True)]


def _step(network: UNet, optimizers: Sequence[Optimizer], rate: float, inputs: Tensor, truth: Tensor) -> float:
    loss = segmentation_loss(network(inputs), truth)
    network.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
    for optimizer in optimizers:
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()
    return loss.item()
