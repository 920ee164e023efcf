import numpy as np
import pytest
import torch
from torch import nn

from mcr_core import ArraySource, Batch, Discrepancy, Layout, MCRError, Predictor, Trainer, create
from mcr_core.storage.saving import load, save

SMALL = create("predictor", "mlp", hidden=(16,), batch_norm=True)


def trainer(**settings):
    defaults = {"stopper": "budget", "max_steps": 40, "check_every": 10, "random_state": 0}
    return Trainer(**{"predictor": SMALL, **defaults, **settings})


def same_weights(first, second):
    pairs = zip(*(t.predictor_.state_dict().values() for t in (first, second)), strict=True)
    return all(torch.equal(a, b) for a, b in pairs)


class Linear(Predictor):
    def build(self, layout):
        self.layer = nn.Linear(*layout.shape, *layout.shape)
        nn.init.zeros_(self.layer.weight), nn.init.zeros_(self.layer.bias)

    def forward(self, values, given):
        return self.layer(values)


class MeanDistance(Discrepancy):
    def forward(self, real, imputed):
        return (real.mean(dim=0) - imputed.mean(dim=0)).square().sum()


@pytest.mark.parametrize("weight, every", [(0, 1), (0.7, 1), (0.7, 3)])
def test_steps_are_those_of_a_plain_loop_on_eq_4(block, weight, every):
    holed = block[1][100:200]
    trained = trainer(predictor=Linear(), discrepancy=MeanDistance(), weight=weight)
    trained.set_params(penalty_every=every).fit(ArraySource(holed))

    rows = torch.tensor(np.nan_to_num(holed), dtype=torch.float32)
    x = rows * (torch.arange(7) < 4)
    model = Linear().setup(Layout((7,))).layer
    optimiser = torch.optim.AdamW(model.parameters(), 3e-3, weight_decay=0.01)
    for step in range(40):
        factor = 0 if step % every else every * weight
        imputed = torch.cat([x[50:, :4], model(x[50:])[:, 4:]], dim=1)
        loss = (model(x[:50]) - rows[:50])[:, 4:].square().mean()
        optimiser.zero_grad()
        (loss + factor * MeanDistance()(rows[:50], imputed)).backward()
        optimiser.step()
    torch.testing.assert_close(trained.predictor_.layer.weight.cpu(), model.weight)


def test_a_critic_is_trained_at_every_step(block):
    runs = (trainer(discrepancy="wasserstein", penalty_every=every) for every in (1, 4))
    assert same_weights(*(run.fit(ArraySource(block[1])) for run in runs))


def test_weight_zero_ignores_the_discrepancy_and_the_incomplete_rows(block):
    holed, other = block[1], block[1].copy()
    other[150:, :4] += 5
    plain = trainer(weight=0, discrepancy="wasserstein").fit(ArraySource(holed))
    assert same_weights(plain, trainer(weight=0, discrepancy="mmd").fit(ArraySource(other)))
    assert not same_weights(plain, trainer(weight=0.1).fit(ArraySource(holed)))
    assert "distance" not in plain.history_[-1]


def test_a_seed_fixes_the_result_and_global_streams_stay_put(block):
    before = torch.get_rng_state()
    runs = [trainer(discrepancy="wasserstein", random_state=s) for s in (1, 1, 2)]
    first, again, other = (run.fit(ArraySource(block[1])) for run in runs)
    assert same_weights(first, again) and not same_weights(first, other)
    assert torch.equal(before, torch.get_rng_state())
    assert not list(SMALL.parameters())


def test_a_run_resumes_from_a_saved_state_exactly(block, tmp_path):
    source = ArraySource(block[1][30:], held_out=block[1][:30])
    settings = {"discrepancy": "wasserstein", "stopper": "validation", "averaging": 0.9}
    save(trainer(**settings, max_steps=20).fit(source).export_state(), tmp_path / "state")
    resumed = trainer(**settings).fit(source, load(tmp_path / "state"))
    unbroken = trainer(**settings).fit(source)
    assert same_weights(resumed, unbroken)
    assert resumed.history_ == unbroken.history_
    assert [entry["step"] for entry in resumed.history_] == [10, 20, 30, 40]


def test_probing_the_gap_leaves_training_untouched(block):
    class Probing(type(create("stopper", "budget"))):
        def check(self, state):
            state.history[-1]["gap"] = state.game.gap(3, np.random.default_rng(0))

    settings = {"discrepancy": "wasserstein"}
    probed = trainer(**settings, stopper=Probing()).fit(ArraySource(block[1]))
    assert same_weights(probed, trainer(**settings).fit(ArraySource(block[1])))
    assert all(entry["gap"] > 0 for entry in probed.history_)


def test_a_non_finite_loss_is_a_clear_error(block):
    with pytest.raises(MCRError, match=r"diverged.*Lower the learning rate"):
        trainer(predictor=Linear(), weight=0).fit(ArraySource(block[1] * 1e30))


@pytest.mark.parametrize("setting", [{"weight": -1}, {"device": "tpu"}, {"batch_size": 0}])
def test_a_bad_setting_is_named(block, setting):
    with pytest.raises(MCRError, match=f"{next(iter(setting))} must be"):
        trainer(**setting).fit(ArraySource(block[1]))


class Stripes:
    """Images made on demand, whose lower half repeats the upper."""

    layout, n_complete, n_incomplete = Layout((1, 4, 4)), 1000, 1000

    def complete(self, size, rng):
        images = torch.tensor(rng.normal(size=(size, 1, 1, 4)), dtype=torch.float32)
        given = (torch.arange(4) < 2)[:, None].expand(size, 1, 4, 4)
        return Batch(images.expand_as(given), given, ~given)

    def incomplete(self, size, rng):
        batch = self.complete(size, rng)
        return Batch(batch.inputs, batch.given, torch.zeros_like(batch.given))

    def held_out(self):
        return None


@pytest.mark.parametrize("discrepancy", ["wasserstein", "mmd", "sinkhorn"])
def test_a_lazy_source_of_images_trains_too(discrepancy):
    settings = {"discrepancy": discrepancy, "stopper": "duality-gap", "weight": 0.01}
    run = trainer(**settings, predictor="mlp", max_steps=60, batch_size=32).fit(Stripes())
    assert run.history_[-1]["loss"] < 0.1 * run.history_[0]["loss"]


def test_categories_are_drawn_one_hot_and_predicted_as_probabilities():
    predictor = create("predictor", "mlp").setup(Layout((6,), ((0, 1), (3, 4, 5))))
    values, given = torch.zeros(9, 6), torch.zeros(9, 6, dtype=torch.bool)
    for guess in (predictor(values, given), predictor.draw(values, given)):
        torch.testing.assert_close(guess[:, :2].sum(dim=1), torch.ones(9))
        torch.testing.assert_close(guess[:, 3:].sum(dim=1), torch.ones(9))
    torch.testing.assert_close(guess[:, 3:].amax(dim=1), torch.ones(9))
