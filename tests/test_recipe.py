"""The paper's whole recipe learns, at a tiny size."""

import numpy as np
import torch
from lightning.pytorch import Callback, seed_everything
from torchvision.transforms.v2.functional import gaussian_blur

from anomalib_transanomaly import TransAnomaly, VideoFolder
from anomalib_transanomaly.settings import resolve
from support import TINY_PAPER, engine, fit, write_frames


def sliding(length, seed):
    """A texture that slides two pixels a frame, so that repeating the last frame is a poor prediction."""
    noise = torch.rand(1, 32, 32, generator=torch.Generator().manual_seed(seed))
    texture = gaussian_blur(noise.repeat(1, 1, 3), [7, 7], [1.5, 1.5])[0, :, 32:64].numpy()
    texture = (128 + 40 * (texture - texture.mean()) / texture.std()).clip(0, 255).astype(np.uint8)
    return [np.roll(texture, 2 * at, axis=1) for at in range(length)]


def footage():
    for seed in range(8):
        write_frames(f"normal/{seed}", sliding(24, seed))
    return VideoFolder("normal", write_frames("unseen", sliding(20, 99)), frame_rate=10)


class Losses(Callback):
    def __init__(self):
        self.seen = []

    def on_train_batch_end(self, trainer, module, losses, *_):
        self.seen.append(losses)


def test_the_adversarial_recipe_beats_repeating_the_last_frame():
    seed_everything(0)
    data, losses = footage(), Losses()
    model = TransAnomaly(**TINY_PAPER | {"widths": (8, 8)}, learning_rate=2e-3, visualizer=False)
    run = engine(max_steps=200, callbacks=[losses])
    run.fit(model, datamodule=data)
    assert set(losses.seen[-1]) == {
        f"{name}_loss" for name in ("intensity", "gradient", "difference", "adversarial", "generator", "discriminator")
    }
    batches = run.predict(model, datamodule=data)
    clips, psnr = (torch.cat([batch[field] for batch in batches]) for field in ("image", "psnr"))
    repeating = -10 * (clips[:, -1] - clips[:, -2]).square().mean(dim=(1, 2, 3)).log10()
    assert (psnr > repeating + 3).all()


class Blurry(TransAnomaly):
    """Its generator is frozen, and draws the real frame out of focus."""

    def on_fit_start(self):
        super().on_fit_start()
        predict = self.model.predict_samples

        def blurred(samples):
            output = predict(samples)
            return output._replace(predicted=gaussian_blur(output.real, [9, 9], [2.0, 2.0]) + 0 * output.predicted)

        self._compiled = blurred


def test_the_discriminator_learns_to_tell_real_frames_from_a_frozen_blurry_generators():
    seed_everything(0)
    losses, small = Losses(), TINY_PAPER | {"discriminator_widths": (16, 32, 32)}
    engine(max_steps=200, callbacks=[losses]).fit(
        Blurry(**small, discriminator_learning_rate=5e-4), datamodule=footage()
    )
    values = [each["discriminator_loss"].item() for each in losses.seen]
    assert values[0] > 0.24  # chance is 0.25
    assert np.mean(values[-20:]) < 0.1


def test_the_papers_windows_follow_the_frame_size_and_a_checkpoint_keeps_its_own(yard_data):
    def windows(settings):
        return settings.window_size, settings.window_stride

    given = [{}, {"image_size": 64}, {"window_size": 32}, {"window_stride": 128}]
    assert [windows(resolve("paper", each)) for each in given] == [(128, 64), (32, 16), (32, 16), (128, 128)]
    saved = fit(yard_data, 1, TransAnomaly(**TINY_PAPER | {"window_size": 12, "window_stride": 5}))
    assert windows(TransAnomaly.load_from_checkpoint(saved).post_processor) == (12, 5)
