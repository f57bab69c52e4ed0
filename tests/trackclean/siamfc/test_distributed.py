import os

import torch
import torch.distributed as dist

from tests.trackclean.siamfc.test_dataset import build_square_video
from trackclean.siamfc.network import load_network
from trackclean.siamfc.task import SiamFCTask
from vstab.training.checkpoints import DirectoryStore
from vstab.training.config import TrainingConfig
from vstab.training.loop import fit_model


def train_worker(rank, directory):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{directory}/group", rank=rank, world_size=2)
    task = SiamFCTask(training=[build_square_video])
    result = fit_model(task, TrainingConfig(steps=3, batch_size=3), DirectoryStore(directory / "checkpoints"))
    task.save(result.model, directory / str(rank))
    dist.destroy_process_group()


def test_uneven_shards_yield_identical_weights_and_statistics(tmp_path):
    torch.multiprocessing.spawn(train_worker, (tmp_path,), nprocs=2)
    assert (tmp_path / "0").read_bytes() == (tmp_path / "1").read_bytes()
    assert load_network(tmp_path / "0").features[1].running_mean.abs().min() > 0
