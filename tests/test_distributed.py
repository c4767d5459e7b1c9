"""Two processes on loopback, on one node and as two."""

import socket
from pathlib import Path

import numpy as np
import torch

from anomalib_transanomaly import TransAnomaly
from anomalib_transanomaly.training.calibration import calibrate
from support import (
    MODEL,
    RUNS,
    TINY,
    TINY_PAPER,
    WEIGHTS,
    engine,
    finish,
    flags,
    read_rows,
    run,
    scores_of,
    start,
    wait_for,
)

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
WITNESS = """
import torch
from lightning.pytorch import Callback

class Witness(Callback):
    def on_train_batch_end(self, trainer, module, outputs, batch, *_):
        self.image = batch.image

    def on_fit_end(self, trainer, module):
        torch.save({"state": module.state_dict(), "image": self.image}, f"rank{trainer.global_rank}.pt")
"""


def assert_as_one_process(table, checkpoint, yard_data):
    model = TransAnomaly()
    (metrics,) = engine(default_root_dir="alone").test(model, datamodule=yard_data, ckpt_path=checkpoint)
    together, alone = read_rows(table), read_rows(model.visualizer.folder / "scores.csv")
    assert [(row["video"], row["frame"]) for row in together] == [(row["video"], row["frame"]) for row in alone]
    np.testing.assert_allclose(scores_of(together), scores_of(alone), atol=1e-4)
    return metrics


def assert_one_run(output, yard_data):
    assert sorted(path.name for path in RUNS.iterdir()) == ["latest", "v0"]
    metrics = assert_as_one_process(RUNS / "v0/test/scores.csv", RUNS / "v0" / WEIGHTS, yard_data)
    assert all(f"{value}"[:5] in output for value in metrics.values())

    first, second = (torch.load(f"rank{rank}.pt") for rank in range(2))
    assert not torch.equal(first["image"], second["image"])
    torch.testing.assert_close(first["state"], second["state"])

    model = TransAnomaly.load_from_checkpoint(RUNS / "v0" / WEIGHTS)
    saved = model.post_processor.thresholds.clone()
    calibrate(model.scorer, yard_data.normal_footage(model.clip_spec))
    torch.testing.assert_close(model.post_processor.thresholds, saved)


def training(*more):
    Path("witness.py").write_text(WITNESS)
    witness = "--trainer.callbacks+=witness.Witness"
    return ("anomalib", "train", *MODEL, "--trainer.accelerator=cpu", "--trainer.max_steps=3", witness, *more)


def test_two_processes_give_one_run_with_the_results_of_one(data, yard_data):
    output = run(*training(*flags(TINY_PAPER), *data, "--trainer.devices=2"), **LOOPBACK, PYTHONPATH=".")
    assert_one_run(output, yard_data)


def test_two_nodes_do_too(data, yard_data):
    with socket.create_server(("127.0.0.1", 0)) as free:
        cluster = LOOPBACK | {"MASTER_PORT": str(free.getsockname()[1]), "PYTHONPATH": "."}
    command = training("--model.preset=fast", *flags(TINY), *data, "--trainer.num_nodes=2", "--trainer.devices=1")
    nodes = [start(*command, **cluster, NODE_RANK="0")]
    try:
        wait_for((RUNS / "latest").exists)
        nodes.append(start(*command, **cluster, NODE_RANK="1"))
        outputs = [finish(node) for node in nodes]
    finally:
        for node in nodes:
            node.kill()
    assert_one_run(outputs[0], yard_data)


def test_two_processes_predict_every_frame_once(checkpoint, yard, yard_data):
    source = ("--data", "VideoFile", "--data.path", yard / "test", "--ckpt_path", checkpoint)
    run("anomalib", "predict", *MODEL, *source, "--trainer.accelerator=cpu", "--trainer.devices=2", **LOOPBACK)
    (table,) = Path("results").glob("**/v*/predict*/scores.csv")
    assert_as_one_process(table, checkpoint, yard_data)
