import pickle

import pytest
import torch
from safetensors.torch import save_file

from vstab.config import SHIPPED_WEIGHTS, StabilizerConfig
from vstab.networks.inference import get_inference_backend
from vstab.networks.models import Networks, load_networks, save_weights
from vstab.networks.weights import STABILIZER_KIND, WeightsError


def load_backend(path, **options):
    return get_inference_backend(StabilizerConfig(weights=path, **options))


def test_bundled_weights_are_small_and_round_trip(tmp_path):
    save_weights(load_networks(), tmp_path / "copy", STABILIZER_KIND)
    assert (tmp_path / "copy").read_bytes() == SHIPPED_WEIGHTS.read_bytes()
    assert SHIPPED_WEIGHTS.stat().st_size < 3_000_000


def write_flipped_bit(path):
    data = bytearray(SHIPPED_WEIGHTS.read_bytes())
    data[-100] ^= 1
    path.write_bytes(data)


def write_nan_weights(path):
    networks = Networks()
    torch.nn.init.constant_(networks.fine.trust.bias, torch.nan)
    save_weights(networks, path, STABILIZER_KIND)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: None, "cannot be read"),
        (lambda path: path.write_bytes(SHIPPED_WEIGHTS.read_bytes()[:-9]), "cannot be read"),
        (lambda path: path.write_bytes(pickle.dumps({"weights": 1})), "cannot be read"),
        (lambda path: save_file({"a": torch.ones(1, dtype=torch.bfloat16)}, path), "for another program"),
        (lambda path: save_weights(Networks(), path, "a tracker"), "for a tracker"),
        (lambda path: save_weights(Networks().fine, path, STABILIZER_KIND), "does not fit"),
        (write_flipped_bit, "is damaged"),
        (write_nan_weights, "is damaged"),
    ],
)
@pytest.mark.parametrize("method", ["default", "paper"])
def test_invalid_file_error_names_path_and_cause(tmp_path, write, cause, method):
    write(tmp_path / "custom.safetensors")
    with pytest.raises(WeightsError, match=rf"custom\.safetensors.*{cause}"):
        load_backend(tmp_path / "custom.safetensors", method=method)


def test_backend_is_cached_until_file_changes(tmp_path):
    path = tmp_path / "custom.safetensors"
    save_weights(Networks(), path, STABILIZER_KIND)
    first = load_backend(path)
    assert load_backend(path) is first
    save_weights(Networks(), path, STABILIZER_KIND)
    assert load_backend(path) is not first
