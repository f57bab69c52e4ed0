"""Exports the latest checkpoint of a training run, which may be in progress, as a weights file."""

from pathlib import Path

from torch import nn

from cluster.errors import StartupError
from cluster.output.layout import SETTINGS, OutputDirectory
from cluster.storage import Location, translate_storage_errors
from jobs.command.worker_resources import CheckpointStore
from trackclean.siamfc.network import SiamNet, save_network
from vstab.networks.models import Networks, save_weights
from vstab.networks.weights import STABILIZER_KIND
from vstab.training.checkpoints import Checkpoint, CheckpointError, load_latest_checkpoint

TRAIN_STABILIZER, TRAIN_TRACKER = "train-stabilizer", "train-tracker"


def export_latest_checkpoint(run: Location, job_name: str, weights_file: Path) -> int:
    """Write the weights of the latest checkpoint in `run` to `weights_file`, and return its step.

    Raises `StartupError` unless `run` is an output of `job_name` with a complete checkpoint.
    """
    output = OutputDirectory(run)
    try:
        with translate_storage_errors(f"read the training run {run}"):
            settings = output.read_json(SETTINGS) or {}
            if settings.get("job") != job_name:
                raise StartupError(f"training_run {run} is not an output of `steadytrack {job_name}`")
            checkpoint = load_latest_checkpoint(CheckpointStore(output))
    except CheckpointError as error:
        raise StartupError(str(error)) from None
    if checkpoint is None:
        raise StartupError(f"training_run {run} has no checkpoint")
    if job_name == TRAIN_STABILIZER:
        _load_tensors(networks := Networks(), checkpoint, "trainee/networks.", run)
        save_weights(networks, weights_file, STABILIZER_KIND)
    else:
        _load_tensors(network := SiamNet(settings["size"]), checkpoint, "trainee/network.", run)
        save_network(network, weights_file)
    return checkpoint.step


def _load_tensors(module: nn.Module, checkpoint: Checkpoint, prefix: str, run: Location) -> None:
    names = (name for name in checkpoint.tensors if name.startswith(prefix))
    try:
        module.load_state_dict({name.removeprefix(prefix): checkpoint.tensors[name] for name in names})
    except RuntimeError:
        raise StartupError(f"the checkpoint in {run} is for another version of the network") from None
