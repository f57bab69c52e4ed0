import math

import pytest
import torch

from trackclean.siamfc.network import SiamNet, correlate_features, load_network, save_network
from trackclean.siamfc.task import compute_balanced_loss, compute_distances_px
from vstab.networks.models import save_weights
from vstab.networks.weights import WeightsError


def generate_noise(sample_count, side):
    return torch.randint(
        256, (sample_count, side, side, 3), generator=torch.manual_seed(side), dtype=torch.uint8
    )


@pytest.mark.parametrize(("size", "response_side"), [("small", 13), ("full", 17)])
@torch.no_grad()
def test_features_are_translation_equivariant(size, response_side):
    network = SiamNet(size).eval()
    architecture, search = network.architecture, generate_noise(1, network.architecture.search_px)
    left, top = 5 * architecture.stride_px, 2 * architecture.stride_px
    exemplar = search[:, top : top + architecture.exemplar_px, left : left + architecture.exemplar_px]
    features = network.embed_crops(exemplar)
    side = features.shape[-1]
    assert torch.allclose(network.embed_crops(search)[..., 2 : 2 + side, 5 : 5 + side], features, atol=1e-5)
    assert network(exemplar, search).shape == (1, response_side, response_side)
    assert architecture.search_px - architecture.exemplar_px == (response_side - 1) * architecture.stride_px


def test_full_network_has_alexnet_layers():
    shapes = [tuple(weight.shape) for weight in SiamNet("full").parameters() if weight.ndim == 4]
    assert shapes == [(96, 3, 11, 11), (256, 48, 5, 5), (384, 256, 3, 3), (384, 192, 3, 3), (256, 192, 3, 3)]


def test_correlation_is_per_sample():
    torch.manual_seed(0)
    exemplars, searches = torch.randn(3, 4, 2, 2), torch.randn(3, 4, 5, 6)
    responses = correlate_features(exemplars, searches)
    assert responses.shape == (3, 4, 5)
    assert torch.allclose(
        responses[:, 1, 3], (exemplars * searches[..., 1:3, 3:5]).mean((1, 2, 3)), atol=1e-6
    )


def test_distances_are_relative_to_target():
    (distances,) = compute_distances_px(5, 4, torch.tensor([[8.0, -4.0]]))
    assert (distances[1, 4], distances[2, 2], distances[4, 0]) == (0, pytest.approx(math.hypot(8, 4)), 20)


def test_loss_is_class_balanced_per_sample():
    is_positive = torch.zeros(2, 5, 5, dtype=torch.bool)
    is_positive[0, 2, 2] = is_positive[1, :2] = True
    assert compute_balanced_loss(torch.zeros(2, 5, 5), is_positive) == pytest.approx(math.log(2))
    for sample in is_positive[:, None]:
        assert compute_balanced_loss(torch.full((1, 5, 5), -30.0), sample) == pytest.approx(15)
        assert compute_balanced_loss(torch.full((1, 5, 5), 30.0), sample) == pytest.approx(15)
    assert compute_balanced_loss(torch.where(is_positive, 30.0, -30.0), is_positive) < 1e-9


@pytest.mark.parametrize("size", ["small", "full"])
def test_weights_file_records_network_size(size, tmp_path):
    network, file = SiamNet(size), tmp_path / "weights"
    save_network(network, file)
    loaded = load_network(file)
    assert (loaded.size, loaded.training) == (size, False)
    assert all(map(torch.equal, loaded.state_dict().values(), network.state_dict().values()))
    file.write_bytes(file.read_bytes()[:-1] + b"\x55")
    with pytest.raises(WeightsError, match="damaged"):
        load_network(file)


def test_invalid_weights_files_are_rejected(tmp_path):
    save_weights(SiamNet("small"), tmp_path / "other", "something else")
    (tmp_path / "text").write_text("not weights")
    for name, cause in (
        ("other", "for something else"),
        ("text", "cannot be read"),
        ("missing", "cannot be read"),
    ):
        with pytest.raises(WeightsError, match=cause):
            load_network(tmp_path / name)
