import math
from typing import get_args

import pytest
import torch
from pydantic import ValidationError

from radioloom.models import blocks
from radioloom.models.designs import design_for
from radioloom.models.learned_baselines import diffusion_sample
from radioloom.models.loader import Condition
from radioloom.models.muon import Muon, orthogonalise
from radioloom.models.predictors import Flow
from radioloom.models.settings import OWN_DATA, ModelName, RunSettings
from radioloom.models.training import rate_factor


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def build(model, size="small", data=None, inputs=4, prior=False):
    settings = RunSettings(model=model, size=size, prior=prior, **({"data": data} if data else {}))
    globe = settings.data == "spectrum"
    design = design_for(settings, inputs=inputs, outputs=1 if globe else 8, wraps=globe, bounded=not globe)
    return design.build(), design, settings


def batch(design, rows, columns):
    target, known = torch.rand(2, design.outputs, rows, columns), torch.rand(2, 1, rows, columns) < 0.05
    return Condition(torch.rand(2, design.inputs, rows, columns), known, target * known), target


@pytest.mark.parametrize(
    ("model", "data", "inputs", "published"),
    [
        ("transunet", None, 2, 105e6),
        ("radiownet", None, 2, 13.3e6),
        ("srflow", None, 4, 6.23e6),
        ("unet", "spectrum", 4, 6.23e6),
        ("radiounet", "spectrum", 4, 10.61e6),
        ("rmegan", "spectrum", 4, 11.39e6),
        ("deepae", "spectrum", 4, 8.17e6),
        ("radiodiff", "spectrum", 4, 32.12e6),
        ("rmdm", "spectrum", 4, 84.88e6),
    ],
)
def test_paper_sizes_match_the_published_counts_and_use_every_parameter(model, data, inputs, published):
    learner, design, settings = build(model, "paper", data, inputs)
    assert sum(weights.numel() for weights in learner.parameters()) == pytest.approx(published, rel=0.1)
    learner.loss(*batch(design, 32, 32), settings).backward()
    assert all(weights.grad.isfinite().all() and weights.grad.any() for weights in learner.parameters())


@pytest.mark.parametrize("model", get_args(ModelName))
@pytest.mark.parametrize(
    ("grid", "data"), [((11, 13), "beam_maps"), ((11, 13), "spectrum"), ((45, 90), "spectrum")]
)
def test_any_grid_is_predicted_and_known_cells_are_exact(model, grid, data):
    data = OWN_DATA.get(model, data)
    learner, design, settings = build(model, data=data, prior=data == "spectrum")
    condition, target = batch(design, *grid)
    prediction = learner.predict(condition, torch.Generator())
    assert prediction.shape == target.shape
    assert torch.equal(prediction * condition.known, condition.measured)
    assert all(learner.loss(condition, target, settings, progress).isfinite() for progress in (0, 0.9))


@pytest.mark.parametrize("model", get_args(ModelName))
def test_mixed_precision_gives_nearly_the_same_loss(model):
    learner, design, settings = build(model)
    data, losses = batch(design, 32, 32), []
    for mixed in (False, True):
        torch.manual_seed(1)
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            losses.append(learner.loss(*data, settings))
    assert losses[1].dtype == torch.float32
    assert losses[1].item() == pytest.approx(losses[0].item(), rel=0.02)


@pytest.mark.parametrize("size", ["small", "paper"])
def test_turning_the_globe_turns_the_prediction(size):
    network = build("srflow", size)[0].network
    condition, x_t, t = torch.rand(1, 4, 16, 192), torch.rand(1, 1, 16, 192), torch.tensor([0.3])
    with torch.no_grad():
        turned = network(condition.roll(64, -1), x_t.roll(64, -1), t)
        torch.testing.assert_close(turned, network(condition, x_t, t).roll(64, -1), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("model", ["radiounet", "deepae"])
def test_the_convolutional_baselines_wrap_too(model):
    network, condition = build(model, data="spectrum")[0].network, torch.rand(1, 4, 32, 96)
    with torch.no_grad():
        turned = network(condition.roll(32, -1))
        torch.testing.assert_close(turned, network(condition).roll(32, -1), atol=1e-4, rtol=1e-4)


def test_the_critic_learns_to_tell_real_maps_from_made_ones():
    learner, design, settings = build("rmegan")
    condition, target = batch(design, 32, 32)
    optimizer = torch.optim.Adam(learner.critic.parameters(), 0.01)
    for _ in range(25):
        optimizer.zero_grad()
        learner.loss(condition, target, settings).backward()
        optimizer.step()
    real, made = (
        learner.critic(blocks.join(condition.inputs, maps)) for maps in (target, learner(condition))
    )
    assert real.min() > 0 > made.max()


def test_the_diffusion_sampler_carries_noise_to_the_data():
    def exact(scaled_x_t, t):
        kept = math.sin(t.item() * math.pi / 2) ** 2
        return 0.5 + 0.04 * (scaled_x_t - 0.5 * kept) / (0.04 * kept + 1 - kept)

    drawn = diffusion_sample(exact, torch.randn(1, 1, 100, 100), 200)
    assert (drawn.mean().item(), drawn.std().item()) == pytest.approx((0.5, 0.2), abs=0.01)


@pytest.mark.parametrize("window", [None, 2])
def test_tokens_go_back_to_their_cells(window):
    maps = torch.rand(2, 3, 4, 6)
    tokens = blocks.to_tokens(maps, window)
    assert torch.equal(tokens[0, -1], maps[0, :, 1, 1] if window else maps[0, :, -1, -1])
    assert torch.equal(blocks.from_tokens(tokens, maps.shape, window), maps)


class GaussianOracle(torch.nn.Module):
    """The exact E[x_1 | x_t] for cells drawn from N(0.5, 0.2^2). It notes what it is shown."""

    def __init__(self):
        super().__init__()
        self.shown = []

    def forward(self, inputs, scaled_x_t, t):
        t = t[:, None, None, None]
        self.shown.append((scaled_x_t, t))
        return 0.5 + 0.04 * (scaled_x_t - 0.5 * t**2) / (0.04 * t**2 + (1 - t) ** 2)


@pytest.mark.parametrize(("steps", "spread"), [(1, 0), (200, 0.2)])
def test_the_sampler_carries_noise_to_the_data(steps, spread):
    nothing = torch.zeros(1, 1, 100, 100)
    flow = Flow(GaussianOracle(), 1, steps)
    drawn = flow.predict(Condition(nothing, nothing.bool(), nothing), torch.Generator().manual_seed(0))
    assert drawn.mean().item() == pytest.approx(0.5, abs=0.01)
    assert drawn.std().item() == pytest.approx(spread, abs=0.01)


def test_measurements_are_injected_in_training_and_at_every_step():
    _, design, settings = build("srflow")
    condition, target = batch(design, 16, 16)
    flow = Flow(GaussianOracle(), 1, 5)
    flow.predict(condition, torch.Generator())
    flow.loss(condition, target, settings)
    assert len(flow.network.shown) == 6
    for scaled_x_t, t in flow.network.shown:
        torch.testing.assert_close(scaled_x_t * condition.known, condition.measured * t)


def test_without_injection_the_flow_alone_decides_the_sampled_cells():
    condition, _ = batch(build("srflow")[1], 16, 16)
    drawn = Flow(GaussianOracle(), 1, 1, injection=False).predict(condition, torch.Generator())
    torch.testing.assert_close(drawn, torch.full_like(drawn, 0.5))


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_the_values(shape):
    matrix = 1e-6 * torch.randn(shape)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonalise(matrix) @ right.T
    assert ((values.diag() - 1).abs() < 0.35).all()
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-4, rtol=0)


def test_muon_steps_as_torchs_does():
    start, gradients = torch.randn(8, 24), torch.randn(3, 8, 24)
    ours, theirs = torch.nn.Parameter(start.clone()), torch.nn.Parameter(start.clone())
    reference = torch.optim.Muon([theirs], 0.01, 0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    for weights, optimizer in ((ours, Muon([ours], 0.01, 0.1)), (theirs, reference)):
        for gradient in gradients:
            weights.grad = gradient.clone()
            optimizer.step()
    assert (ours - theirs).norm() < 0.03 * (theirs - start).norm()


def test_paper_recipes_follow_the_papers_schedules():
    beams, sky = RunSettings(model="transunet", size="paper"), RunSettings(model="srflow", size="paper")
    rates = [beams.learning_rate * rate_factor(beams, epoch / beams.epochs) for epoch in (0, 19, 20, 99)]
    assert rates == pytest.approx([1e-4, 1e-4, 2e-5, 1.6e-7])
    assert [sky.learning_rate * rate_factor(sky, done) for done in (0, 1)] == pytest.approx([1e-4, 1e-6])


def test_a_given_length_replaces_the_recipes():
    assert RunSettings(model="transunet", size="paper", steps=3).epochs is None
    assert RunSettings(model="srflow", epochs=3).steps is None
    with pytest.raises(ValidationError, match="not both"):
        RunSettings(model="srflow", epochs=3, steps=3)
    with pytest.raises(ValidationError, match="learns from spectrum"):
        RunSettings(model="srflow", data="beam_maps")
