import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import metrics, transform

from radioloom.models.evaluation import count_flops
from radioloom.models.loader import Condition
from radioloom.models.losses import edge_loss, helmholtz_penalty, laplacian_loss, map_loss
from radioloom.models.metrics import Scores, mean_and_interval
from radioloom.models.predictors import Regression


def pair(seed, shape):
    rng = np.random.default_rng(seed)
    target = ndimage.gaussian_filter(rng.random(shape), (0, 0, 1, 1)).astype(np.float32)
    target[..., :5] = 0
    return (target + rng.normal(0, 0.1, shape) * rng.random((shape[0], 1, 1, 1))).astype(np.float32), target


@given(st.integers(0, 999), st.integers(1, 3), st.integers(11, 30), st.integers(11, 30))
def test_metrics_match_scikit_image_however_batched(seed, channels, rows, columns):
    prediction, target = pair(seed, (3, channels, rows, columns))
    scores = Scores(40)
    for part in (slice(0, 1), slice(1, 3)):
        scores.add(
            torch.tensor(prediction[part]), torch.tensor(target[part]), torch.ones(1, 1, rows, columns)
        )

    gaussian = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 0}
    references = {
        "mae": lambda t, p: np.abs(t - p).mean(),
        "nmse": lambda t, p: metrics.normalized_root_mse(t, p) ** 2,
        "rmse": lambda t, p: metrics.mean_squared_error(t, p) ** 0.5,
        "psnr": lambda t, p: metrics.peak_signal_noise_ratio(t, p, data_range=1),
        "ssim": lambda t, p: metrics.structural_similarity(t, p, data_range=1, **gaussian),
    }
    for name, reference in references.items():
        expected = np.mean([reference(t, p) for t, p in zip(target, prediction, strict=True)])
        assert scores.result()[name] == pytest.approx(expected, rel=1e-4), name


def test_errors_in_db_pool_weighted_cells():
    target, prediction, weights = torch.zeros(3, 1, 1, 12, 12)
    prediction[..., :3, :], weights[..., :3, :] = 0.1, 1
    prediction[..., 3:6, :], weights[..., 3:6, :] = -0.2, 3
    prediction[..., 6:, :] = 1
    scores = Scores(40)
    scores.add(prediction, target, weights)
    assert scores.result()["mae_db"] == pytest.approx((4 + 3 * 8) / 4)
    assert scores.result()["rmse_db"] == pytest.approx(((4**2 + 3 * 8**2) / 4) ** 0.5)


def test_empty_and_perfect_maps_score_finite():
    maps = torch.stack([torch.zeros(1, 12, 12), torch.ones(1, 12, 12)])
    scores = Scores(40)
    scores.add(maps, maps, torch.ones(1, 1, 12, 12))
    expected = {"mae": 0, "nmse": 0, "rmse": 0, "psnr": 120, "ssim": 1, "mae_db": 0, "rmse_db": 0}
    assert scores.result() == pytest.approx(expected, abs=1e-3)


def test_the_loss_follows_the_papers_equations():
    prediction, target = (maps[0] for maps in pair(0, (1, 2, 32, 48)))

    def pyramid(image):
        for _ in range(4):
            coarse = transform.downscale_local_mean(image, (1, 2, 2))
            yield image - transform.resize(coarse, image.shape, order=1, mode="edge")
            image = coarse

    def edges(image):
        squares = [[ndimage.sobel(plane, axis, mode="constant") ** 2 for plane in image] for axis in (0, 1)]
        return np.sqrt(np.sum(squares, axis=0) + 1e-6)

    levels = zip((1, 0.5, 0.25, 0.125), pyramid(prediction), pyramid(target), strict=True)
    laplacian = sum(weight * np.abs(one - other).mean() for weight, one, other in levels)
    edge = np.abs(edges(prediction) - edges(target)).mean()
    tensors = torch.tensor(prediction[None]), torch.tensor(target[None])
    assert laplacian_loss(*tensors).item() == pytest.approx(laplacian, rel=1e-4)
    assert edge_loss(*tensors).item() == pytest.approx(edge, rel=1e-4)
    total = ((prediction - target) ** 2).mean() + 0.02 * laplacian + 0.01 * edge
    assert map_loss(*tensors, laplacian_weight=0.02, edge_weight=0.01).item() == pytest.approx(
        total, rel=1e-4
    )


def test_best_beam_and_reached_cells_follow_a_hand_count():
    gain_db = torch.tensor([[-70.0, -75, -160, np.nan, -120], [-73, -71, -80, np.nan, -160]])[None, :, None]
    target = ((gain_db + 100) / 40).clamp(0, 1).nan_to_num()
    prediction = torch.tensor([[0.75, 0.8, 0.1, 0, 0], [0.675, 0.725, 0.5, 0, 0.3]])[None, :, None]
    scores = Scores(40)
    scores.add(*torch.zeros(2, 1, 1, 12, 12), torch.ones(1, 1, 12, 12))
    scores.add_beams(prediction, target, gain_db, gain_db > -160)
    expected = {"best_beam_accuracy": 2 / 3, "best_beam_loss_db": 4 / 3}
    expected |= {"reached_mae_db": 7 / 6, "reached_rmse_db": (49 / 6) ** 0.5}
    assert {name: scores.result()[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_the_interval_over_seeds_is_students():
    assert mean_and_interval([1.0, 2.0, 3.0]) == pytest.approx((2, 4.3027 / 3**0.5), rel=1e-4)
    assert mean_and_interval([1.0]) == (1, None)


def test_a_plane_wave_escapes_the_helmholtz_penalty():
    phase, free = torch.arange(40.0).expand(1, 1, 9, 40), torch.ones(1, 1, 9, 40)
    assert helmholtz_penalty((0.1 * phase).sin(), free) < 1e-4 * helmholtz_penalty((0.2 * phase).sin(), free)


def test_flops_count_convolutions_and_attention():
    class Network(torch.nn.Module):
        def forward(self, inputs):
            maps = torch.conv2d(inputs, torch.ones(4, 2, 3, 3), padding=1)
            return torch.nn.functional.scaled_dot_product_attention(maps, maps, maps)

    zeros = torch.zeros(1, 1, 8, 8)
    flops = count_flops(
        Regression(Network(), bounded=False), Condition(torch.ones(1, 2, 8, 8), zeros > 0, zeros)
    )
    assert flops == 2 * 64 * 4 * 18 + 4 * 2 * 2 * 8**3
