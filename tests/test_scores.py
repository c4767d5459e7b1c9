import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from anomalib_transanomaly import (
    Comparison,
    MotionPostProcessor,
    PSNRPostProcessor,
    SlidingWindowPostProcessor,
    SpeedCue,
    TransAnomaly,
)
from anomalib_transanomaly.scene import UsualLevel
from anomalib_transanomaly.scene.thresholds import alarm_threshold
from anomalib_transanomaly.scoring.psnr import worst_windows
from anomalib_transanomaly.training.metrics import LocalisationAUROC, PixelAUROC, default_evaluator
from support import TINY_PAPER


def comparison_of(error):
    error = torch.as_tensor(error, dtype=torch.float32)
    return Comparison(torch.zeros_like(error), error)


@torch.no_grad()
def test_frame_psnr_has_a_peak_of_two_on_the_papers_range():
    model = TransAnomaly(**TINY_PAPER, scoring="psnr")
    clips = torch.rand(2, 5, 3, 32, 32)
    signed = clips * 2 - 1
    mse = ((model.model.generator(signed[:, :4]) - signed[:, 4]).numpy() ** 2).mean(axis=(1, 2, 3))
    scores = model.scorer.score_clips(clips)
    for psnr in (scores["psnr"], -scores["raw_score"], -model.model(clips).pred_score):
        np.testing.assert_allclose(psnr, 10 * np.log10(4 / mse), atol=1e-4)


@given(st.integers(1, 64), st.integers(1, 70), st.integers(0, 99))
def test_sliding_window_psnr_averages_the_worse_half(size, stride, seed):
    error = np.random.default_rng(seed).random((64, 64)) ** 8
    corners = [(x, y) for y in range(0, 65 - size, stride) for x in range(0, 65 - size, stride)]
    means = {(x, y, x + size, y + size): error[y : y + size, x : x + size].mean() for x, y in corners}
    worst = sorted(means.values())[-max(1, len(means) // 2) :]
    scores = SlidingWindowPostProcessor(size, stride)(comparison_of(error[None, None]))
    assert -scores.raw_score.item() == pytest.approx(10 * np.log10(1 / np.mean(worst)), abs=1e-3)
    assert scores.psnr.item() == pytest.approx(10 * np.log10(1 / error.mean()), abs=1e-3)
    boxes = worst_windows(torch.tensor(error[None]), size, stride, 3)
    assert [means[box] for box in boxes] == pytest.approx(sorted(means.values(), reverse=True)[:3])


def test_scores_rise_strictly_inside_the_unit_interval_and_cross_a_half_at_the_threshold():
    processor = PSNRPostProcessor()
    processor.calibrate(torch.linspace(-40, -38, 2000).expand(2, -1))
    raw = torch.linspace(-90, 0, 3000)
    scores = processor(comparison_of((10 ** (raw / 10)).view(-1, 1, 1, 1).expand(-1, 1, 16, 16))).score
    assert (scores.diff() > 0).all()
    assert 0 < scores.min() < scores.max() < 1
    assert torch.equal(scores > 0.5, raw > processor.thresholds[0])
    assert processor.thresholds[0] == pytest.approx(-38.02, abs=0.02)


@pytest.mark.parametrize(("count", "rate"), [(20_000, 0.01), (20_000, 0.1), (300, 0.01), (60, 0.01), (2000, 0.001)])
@pytest.mark.parametrize("draw", ["normal", "gumbel"])
def test_threshold_gives_the_rate_on_fresh_normal_scores(count, rate, draw):
    sample = getattr(np.random.default_rng(0), draw)
    fresh = sample(size=200_000)
    rates = [(fresh > alarm_threshold(sample(size=count), rate)).mean() for _ in range(21)]
    assert np.median(rates) == pytest.approx(rate, rel=0.1 if count * rate > 100 else 0.7)


def test_identical_normal_scores_do_not_alarm():
    assert -100 < alarm_threshold([-100.0] * 50, 0.01) < -99.9


def test_motion_is_judged_against_what_is_usual_at_each_place():
    def speed(far, near):
        flow = torch.zeros(1, 2, 64, 64)
        flow[:, 0, :16], flow[:, 0, 48:] = far, near
        return SpeedCue()(still._replace(clip=[{"speed": flow}] * 5))

    still, learnt = comparison_of(torch.zeros(1, 1, 256, 256)), UsualLevel()
    for speeds in [(1, 2)] * 3 + [(0, 0)] * 30:  # quiet spells do not lower what is usual
        learnt.add(speed(*speeds).numpy())
    usual, fast_far, fast_near = (
        MotionPostProcessor(cues=[SpeedCue()])(
            still._replace(cues={"speed": speed(*each) / torch.tensor(learnt.result(0.05))})
        ).raw_score.item()
        for each in ((1, 2), (2, 2), (1, 4))
    )
    assert fast_near - usual == pytest.approx(20 * np.log10(2), abs=0.3)
    assert fast_far - usual == pytest.approx(20 * np.log10(2), abs=1)


def evaluate(videos):
    """Run the default metrics over ``{name: (raw scores, labels)}``."""
    metrics = default_evaluator().test_metrics
    for name, (raw, labels) in videos.items():
        raw = torch.as_tensor(raw, dtype=torch.float32)
        fields = {"pred_score": raw, "raw_score": raw, "pred_label": raw > 0, "gt_label": torch.as_tensor(labels)}
        batch = SimpleNamespace(**fields, video_path=[name] * len(raw), frames=torch.arange(len(raw)), anomaly_map=None)
        for metric in metrics:
            metric.update(batch)
    return {metric.name: float(metric.compute()) for metric in metrics if "anomaly_map" not in metric.fields}


def test_aurocs_reproduce_a_peers_published_figures(shared):
    peer = np.load(shared / "ammcnet_ped2_psnr.npz")
    spans = re.findall(r"\[(\d+):(\d+)\]", (shared / "ucsd/UCSDped2/Test/UCSDped2.m").read_text())
    videos = {}
    for psnr, (first, last) in zip(np.split(peer["psnr"], peer["clip_lengths"].cumsum()[:-1]), spans, strict=True):
        numbers = np.arange(1, len(psnr) + 1)
        videos[f"clip{len(videos)}"] = (-psnr[4:], ((int(first) <= numbers) & (numbers <= int(last)))[4:])
    values = evaluate(videos)
    assert values["image_AUROC"] == pytest.approx(0.8824, abs=5e-5)
    assert values["regularity_AUROC"] == pytest.approx(0.9588, abs=5e-5)


def test_frame_metrics_equal_scikit_learns_and_a_one_class_video_is_named(caplog):
    rng = np.random.default_rng(0)
    labels = [rng.random(50) < share for share in (0.3, 0.6, 0)]
    raws = [
        (4 * (rng.normal(size=50) + label + 30 + at)).round() for at, label in enumerate(labels)
    ]  # ties, far from [0, 1]
    values = evaluate(dict(zip("abc", zip(raws, labels, strict=True), strict=True)))
    truth = np.concatenate(labels)
    regular = np.concatenate([(raw.max() - raw) / np.ptp(raw) for raw in raws])
    assert values["image_AUROC"] == pytest.approx(roc_auc_score(truth, np.concatenate(raws)))
    assert values["regularity_AUROC"] == pytest.approx(roc_auc_score(truth, -regular), abs=1e-3)
    assert values["macro_AUROC"] == pytest.approx(np.mean([roc_auc_score(labels[at], raws[at]) for at in (0, 1)]))
    assert values["score_gap"] == pytest.approx(regular[~truth].mean() - regular[truth].mean(), abs=1e-5)
    assert "left out 1 of 3 videos" in caplog.text


def test_pixel_auroc_equals_scikit_learns():
    torch.manual_seed(0)
    masks = torch.rand(6, 32, 32) < 0.1
    maps = (torch.rand(6, 1, 32, 32) + 0.3 * masks[:, None]) / 1.3
    metric = PixelAUROC()
    for anomaly_map, gt_mask in zip(maps.split(2), masks.split(2), strict=True):
        metric.update(SimpleNamespace(anomaly_map=anomaly_map, gt_mask=gt_mask))
    assert metric.compute().item() == pytest.approx(roc_auc_score(masks.flatten(), maps.flatten()), abs=1e-5)


@given(st.integers(0, 1000))
def test_localisation_follows_ucsds_criterion_at_every_threshold(seed):
    rng = np.random.default_rng(seed)
    masks = (rng.random((12, 6, 6)) < 0.3) & (np.arange(12) % 2 == 0)[:, None, None]
    masks[::2, 0, 0] = True
    maps = rng.integers(0, 12, masks.shape) + masks * rng.integers(0, 12, (12, 1, 1))
    found, false = [], []
    for threshold in range(24, -1, -1):
        flagged = maps >= threshold
        found.append(np.mean(5 * (flagged & masks)[::2].sum(axis=(1, 2)) >= 2 * masks[::2].sum(axis=(1, 2))))
        false.append(flagged[1::2].any(axis=(1, 2)).mean())
    metric = LocalisationAUROC()
    tensors = {"anomaly_map": torch.tensor(maps / 24), "gt_mask": torch.tensor(masks), "frames": torch.arange(12)}
    metric.update(SimpleNamespace(**tensors, video_path=["a"] * 12))
    assert metric.compute().item() == pytest.approx(np.trapezoid(found, false), abs=1e-6)
