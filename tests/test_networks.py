import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter, shift
from torch.utils.flop_counter import FlopCounterMode

from anomalib_transanomaly import TransAnomaly
from anomalib_transanomaly.data.clips import clips_of
from anomalib_transanomaly.networks import Resize
from anomalib_transanomaly.networks.transformers import Block, SpatialTransformer, TemporalTransformer
from anomalib_transanomaly.scoring.flow import optical_flow
from anomalib_transanomaly.scoring.scorer import History
from anomalib_transanomaly.video.resizing import resized
from support import TINY, TINY_PAPER


def gigaflops(function, *inputs):
    with FlopCounterMode(display=False) as counter:
        function(*inputs)
    return counter.get_total_flops() / 1e9


def test_paper_preset_has_the_papers_size_and_arithmetic():
    with torch.device("meta"):
        model = TransAnomaly()
        generator = model.model.generator
        frames = torch.zeros(1, 4, 3, 256, 256)
        assert sum(p.numel() for p in generator.parameters()) / 1e6 == pytest.approx(45, abs=1)
        # The temporal block's projection and MLP are not run on the four tokens of each position that nothing reads.
        unread = 256 * 4 * 2 * (512 * 512 + 2 * 512 * 2048) / 1e9
        assert gigaflops(generator, frames) + unread == pytest.approx(266, abs=1.5)
        assert gigaflops(generator.encode, frames[0, :1]) == pytest.approx(27, abs=1)
        assert model.discriminator(frames[0]).shape == (4, 1, 30, 30)
    convolutions = [(m.out_channels, m.stride[0]) for m in model.discriminator if isinstance(m, torch.nn.Conv2d)]
    assert convolutions == [(128, 2), (256, 2), (512, 2), (512, 1), (1, 1)]


def test_temporal_transformer_attends_over_time_and_only_within_a_position():
    torch.manual_seed(0)
    temporal = TemporalTransformer(positions=6, context=4, dim=8, depth=2, num_heads=2, mlp_ratio=2)
    tokens = torch.randn(2, 6, 4, 8, requires_grad=True)
    (temporal(tokens)[1, 3] * torch.randn(8)).sum().backward()
    reached = tokens.grad.abs().sum(dim=-1) > 0
    expected = torch.zeros(2, 6, 4, dtype=torch.bool)
    expected[1, 3] = True
    assert torch.equal(reached, expected)
    assert not torch.allclose(temporal(tokens), temporal(tokens.flip(2)))  # order matters


def test_spatial_transformer_attends_across_positions():
    tokens = torch.randn(1, 6, 8, requires_grad=True)
    SpatialTransformer(positions=6, dim=8, depth=1, num_heads=2, mlp_ratio=2)(tokens)[0, 0].square().sum().backward()
    assert (tokens.grad.abs().sum(dim=-1) > 0).all()


def test_block_equals_torchs_own_pre_norm_layer():
    block = Block(dim=8, num_heads=2, mlp_ratio=4)
    layer = torch.nn.TransformerEncoderLayer(8, 2, 32, 0.0, "gelu", batch_first=True, norm_first=True)
    layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias = block.qkv[1].weight, block.qkv[1].bias
    layer.self_attn.out_proj, layer.linear1, layer.linear2 = block.projection, block.mlp[1], block.mlp[3]
    tokens = torch.randn(3, 5, 8)
    torch.testing.assert_close(block(tokens), layer(tokens))
    torch.testing.assert_close(block.first_token(tokens), layer(tokens)[:, 0])


def count_encoded(model):
    counts = []
    model.generator.encoder.register_forward_hook(lambda _, inputs, output: counts.append(len(inputs[0])))
    return counts


def test_training_sample_encodes_five_frames_for_two_predictions():
    model = TransAnomaly(**TINY_PAPER).model
    samples = torch.rand(3, 6, 3, 32, 32)
    counts = count_encoded(model)
    predicted, real, _ = model.predict_samples(samples)
    assert sum(counts) == 3 * 5
    signed = samples * 2 - 1
    torch.testing.assert_close(predicted[0], model.generator(signed[:, 0:4]))
    torch.testing.assert_close(predicted[1], model.generator(signed[:, 1:5]))
    torch.testing.assert_close(real, signed[:, 4:].transpose(0, 1))


@pytest.mark.parametrize(("preset", "settings"), [("paper", TINY_PAPER), ("fast", TINY)])
@torch.no_grad()
def test_consecutive_clips_are_encoded_once_and_score_as_they_do_alone(preset, settings):
    scorer = TransAnomaly(preset, **settings).scorer
    torch.nn.init.normal_(scorer.model.generator.head.weight, std=0.1)
    clips = torch.cat([clips_of(torch.rand(11, 3, 40, 50)), torch.rand(1, 5, 3, 40, 50)])
    alone = [scorer.score_clips(clip[None]) for clip in clips]
    counts, history = count_encoded(scorer.model), History()
    together = [scorer.score_clips(batch, history) for batch in clips.split([3, 1, 4])]
    assert sum(counts) == 11 + 5
    for name in alone[0]:
        found, expected = (torch.cat([each[name] for each in results]) for results in (together, alone))
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@given(st.integers(5, 150), st.integers(5, 150), st.sampled_from([1, 3]))
def test_resize_is_box_pooling_then_bilinear(height, width, channels):
    frame = np.random.default_rng(height).integers(0, 256, (height, width, 3), dtype=np.uint8)
    down, across = max(1, height // 16), max(1, width // 16)
    rows, columns = height // down, width // across
    boxes = frame[: rows * down, : columns * across].reshape(rows, down, columns, across, 3).mean(axis=(1, 3))
    expected = cv2.resize(boxes / 255, (16, 16))
    if channels == 1:
        expected = expected @ np.array([[0.299], [0.587], [0.114]])
    pixels = torch.from_numpy(frame).permute(2, 0, 1)[None]
    for given_as in (pixels, pixels / 255):
        np.testing.assert_allclose(
            Resize(size=16, channels=channels)(given_as)[0].permute(1, 2, 0), expected, atol=1e-5
        )
    np.testing.assert_allclose(resized(frame, 16, channels).transpose(1, 2, 0), expected, atol=1e-5)


def test_resizing_a_huge_white_frame_neither_overflows_nor_changes_it():
    frame = np.full((4200, 700, 3), 255, np.uint8)
    np.testing.assert_allclose(resized(frame, 16, 3), 1, atol=1e-5)
    assert frame.min() == 255


@pytest.mark.parametrize("motion", [(0, 0), (1.5, 0), (-2, 3)])
def test_optical_flow_measures_a_known_shift(motion):
    texture = gaussian_filter(np.random.default_rng(0).normal(size=(128, 128)), 4) * 5
    before, after = (
        torch.tensor(x[None, None]).float() for x in (texture, shift(texture, motion[::-1], mode="nearest"))
    )
    flow = optical_flow(before, after)[0, :, 4:-4, 4:-4]
    np.testing.assert_allclose(flow.flatten(1).median(dim=1).values, motion, atol=0.3)
