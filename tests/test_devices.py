"""What must hold on a GPU, checked without one: torch's meta device stands in for it."""

import pytest
import torch
from anomalib.data import VideoBatch
from lightning_utilities import apply_to_collection
from torch.overrides import TorchFunctionMode
from torch.utils.data import DataLoader

from anomalib_transanomaly import TransAnomaly, VideoFile
from anomalib_transanomaly.networks import transformers
from anomalib_transanomaly.runtime.torch_backend import TorchStep
from support import TINY, TINY_PAPER, engine, scene


def test_every_tensor_of_a_prediction_moves_with_its_batch(checkpoint, yard):
    own_loader = DataLoader([VideoBatch(image=torch.rand(2, 5, 3, 8, 8))], batch_size=None)
    for data in ({"dataset": VideoFile(yard / "test/quiet.mp4")}, {"dataloaders": own_loader}):
        batch = engine().predict(TransAnomaly(), ckpt_path=checkpoint, **data)[0]
        moved = []
        apply_to_collection(batch, torch.Tensor, lambda tensor: moved.append(id(tensor)) or tensor)  # noqa: B023
        tensors = {name: value for name, value in vars(batch).items() if isinstance(value, torch.Tensor)}
        assert {"psnr", "raw_score", "prediction", "pred_score"} <= tensors.keys()
        assert sorted(map(id, tensors.values())) == sorted(moved)  # Lightning moves what this function visits


class Copies(TorchFunctionMode):
    """Lists the shapes of the tensors that reach the meta device from the host."""

    def __init__(self):
        super().__init__()
        self.shapes = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        from_host = any(isinstance(each, torch.Tensor) and each.is_cpu and each.ndim for each in args)
        from_data = function.__name__ in {"tensor", "new_tensor", "as_tensor", "asarray"}
        if isinstance(result, torch.Tensor) and result.is_meta and (from_host or from_data):
            self.shapes.append(tuple(result.shape))
        return result


@pytest.mark.parametrize(
    ("preset", "settings", "resized_shape"), [("paper", TINY_PAPER, (3, 32, 32)), ("fast", TINY, (1, 64, 64))]
)
def test_after_the_first_score_only_the_resized_frame_is_copied_to_the_device(preset, settings, resized_shape):
    scorer = TransAnomaly(preset, **settings).scorer
    scorer.post_processor.calibrate(torch.rand(2, 50))
    learnt = scorer.scene
    step, frames = TorchStep(scorer.to("meta"), learnt), scene(7)
    for frame in frames[:5]:
        step(frame, learnt.thresholds)
    with Copies() as copies:
        assert all(step(frame, learnt.thresholds + 0) for frame in frames[5:])
    assert copies.shapes == [resized_shape] * 2


def test_attention_never_gets_a_larger_batch_than_cuda_takes():
    temporal = transformers.TemporalTransformer(positions=256, context=4, dim=2, depth=2, num_heads=1, mlp_ratio=1)
    tokens, sizes = torch.randn(257, 256, 4, 2), []
    fused_block = temporal.blocks[0]  # the last block works out its one token without the fused attention
    fused_block.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    with torch.no_grad():
        torch.testing.assert_close(temporal(tokens)[-2:], temporal(tokens[-2:]))
    assert sizes == [65_535, 257, 512]
