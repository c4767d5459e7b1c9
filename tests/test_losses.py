from copy import deepcopy

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback

from anomalib_transanomaly import TransAnomaly, VideoFolder
from anomalib_transanomaly.loss import discriminator_loss, generator_losses
from anomalib_transanomaly.settings import PRESETS
from anomalib_transanomaly.torch_model import TrainingOutput
from support import TINY, TINY_PAPER, engine, scene, write_frames


def test_each_loss_equals_the_papers_formula():
    rng = np.random.default_rng(0)
    (p5, p6), (i5, i6) = predicted, real = rng.uniform(-1, 1, (2, 2, 3, 3, 8, 9))
    losses = generator_losses(
        TrainingOutput(torch.tensor(predicted), torch.tensor(real)), torch.sigmoid, PRESETS["paper"]
    )

    def edges(x):
        return np.abs(x[..., 1:] - x[..., :-1]), np.abs(x[..., 1:, :] - x[..., :-1, :])

    expected = {
        "intensity": ((p5 - i5) ** 2).mean(),
        "gradient": sum(np.abs(p - i).mean() for p, i in zip(edges(p5), edges(i5), strict=True)),
        "difference": (((p6 - p5) - (i6 - i5)) ** 2).mean(),
        "adversarial": ((1 / (1 + np.exp(-p5)) - 1) ** 2 / 2).mean(),
    }
    expected["generator"] = np.dot(list(expected.values()), [1, 1, 0.01, 0.05])
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(expected)
    assert discriminator_loss(torch.tensor(i5), torch.tensor(p5)).item() == pytest.approx(
        ((i5 - 1) ** 2).mean() / 2 + (p5**2).mean() / 2
    )


def test_pace_loss_sets_each_context_against_the_same_frames_at_double_speed():
    model = TransAnomaly("fast", **TINY)
    samples = torch.zeros(1, 8, 1, 64, 64)
    samples[..., :8, :8] = torch.linspace(0, 1, 8).view(8, 1, 1, 1)  # only the first of 8 x 8 places changes
    generator, signed = model.model.generator, samples[0] * 2 - 1
    weight = np.full((8, 8), 0.02)
    weight[0, 0] += 1

    def entropy(frames, sign):
        logits = generator.pace_logits([generator.encode(signed[at : at + 1]) for at in frames]).detach().numpy()
        return (np.log1p(np.exp(sign * logits)) * weight).mean()

    expected = (np.mean([entropy(range(at, at + 4), 1) for at in range(4)]) + entropy([0, 2, 4, 6], -1)) / 2
    losses = generator_losses(model.model.predict_samples(samples), None, model.settings)
    assert losses["pace"].item() == pytest.approx(expected, rel=1e-4)


def weights(network):
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


def gradients(parameters):
    return torch.cat([parameter.grad.flatten() for parameter in parameters])


def test_each_step_follows_its_own_loss_and_leaves_the_other_network_alone(yard_data):
    model = TransAnomaly(**TINY_PAPER, mixed_precision=False)
    before = deepcopy(model)
    seen = {"states": [], "gradients": []}

    class Watch(Callback):
        def on_train_batch_start(self, trainer, module, batch, index):
            seen["samples"] = batch.image.clone()

        def on_before_optimizer_step(self, trainer, module, optimizer):
            seen["states"].append((weights(module.model), weights(module.discriminator)))
            seen["gradients"].append(gradients(optimizer.param_groups[0]["params"]))

    engine(max_steps=1, callbacks=[Watch()]).fit(model, datamodule=yard_data)
    (g0, d0), (g1, d1) = seen["states"]
    assert torch.equal(d0, d1)
    assert not torch.equal(g0, g1)
    assert torch.equal(g1, weights(model.model))
    assert not torch.equal(d1, weights(model.discriminator))

    assert seen["samples"].shape == (4, 6, 3, 32, 32)
    predicted, real, _ = output = before.model.predict_samples(seen["samples"])
    generator_losses(output, before.discriminator, before.settings)["generator"].backward()
    torch.testing.assert_close(seen["gradients"][0], gradients(before.model.parameters()))
    before.zero_grad()
    discriminator_loss(before.discriminator(real[0]), before.discriminator(predicted[0].detach())).backward()
    torch.testing.assert_close(seen["gradients"][1], gradients(before.discriminator.parameters()))


@pytest.mark.parametrize(
    ("is_grey", "settings", "expected"),
    [
        (True, {}, [1e-4, 1e-5]),
        (False, {}, [2e-4, 2e-5]),
        (True, {"learning_rate": 3e-4, "discriminator_learning_rate": 1e-6}, [3e-4, 1e-6]),
    ],
)
def test_learning_rates_follow_the_videos_colour(is_grey, settings, expected):
    frames = scene(20)
    write_frames("normal", frames[..., 0] if is_grey else frames)
    run = engine(max_steps=3)
    run.fit(TransAnomaly(**TINY_PAPER, **settings), datamodule=VideoFolder("normal"))
    assert [optimizer.param_groups[0]["lr"] for optimizer in run.trainer.optimizers] == pytest.approx(expected)
    # max_steps counts iterations, not the steps of two optimisers.
    assert [next(iter(optimizer.state.values()))["step"] for optimizer in run.trainer.optimizers] == [3, 3]
