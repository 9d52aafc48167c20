import numpy as np
import pytest
import torch

from viatrace import InputError
from viatrace.road.choice import learn
from viatrace.road.choice.inputs.observed import read_routes
from viatrace.road.choice.mdp import build_mdp
from viatrace.road.choice.models import model_class
from viatrace.road.choice.models.mixed import Mixed
from viatrace.road.choice.models.protocol import Training
from viatrace.road.choice.neural import dnn_psl, training
from viatrace.road.choice.neural.adversarial import advantages
from viatrace.road.choice.neural.cloning import Cloning
from viatrace.road.choice.neural.driving import follow
from viatrace.road.torch_support import repeatable
from viatrace.settings import Settings

TINY = {"iterations": 6, "steps": 300, "hidden": 8}


@pytest.fixture(scope="module")
def problem(village, moody):
    routes = read_routes(moody[0], village, Settings()).routes
    return build_mdp(village), routes.take(np.arange(0, len(routes), 4))


def assert_same(first, second):
    assert first.state().arrays.keys() == second.state().arrays.keys()
    for name, array in first.state().arrays.items():
        np.testing.assert_array_equal(array, second.state().arrays[name], err_msg=name)
    assert first.findings == second.findings
    assert all(table.equals(second.tables[name]) for name, table in first.tables.items())


def test_advantages_are_discounted_sums_of_surprises():
    reward, value = np.random.default_rng(0).normal(size=(2, 5)).astype(np.float32)
    # One trip of three steps that arrives, and one of two that is cut off.
    following, arrives = np.array([1, 2, 2, 4, 4]), np.array([0, 0, 1, 0, 0], bool)
    surprise = reward + 0.9 * value[following] * ~arrives - value
    expected = [
        sum(0.72**k * x for k, x in enumerate(surprise[step:end]))
        for step, end in enumerate([3, 3, 3, 5, 5])
    ]
    found = advantages(reward, value, following, arrives, 0.9, 0.8)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_before_training_the_policy_is_its_start_and_the_discriminator_cannot_tell(problem):
    algorithm = model_class("airl").trainer(*problem, Training(tuning=TINY)).algorithm
    record = follow(algorithm.environment, problem[1])
    log_chance = algorithm.policy(record.steps)
    np.testing.assert_allclose(log_chance, record.steps.guided, atol=1e-5)
    assert algorithm.log_odds(algorithm.moves(record, log_chance[record.taken])).abs().max() < 1e-5


@pytest.mark.parametrize("name", ["airl", "gail"])
def test_the_adversarial_game_alone_teaches_a_policy_from_scratch(problem, name):
    tuning = {"start": "scratch", "bc_weight": 0, "iterations": 25, "steps": 1000, "hidden": 16}
    tuning |= {
        "ppo_weight": 1,
        "normalise_advantages": True,
        "batch": 256,
        "discriminator_rate": 3e-3,
    }
    curve = model_class(name).fit(*problem, Training(tuning=tuning)).tables["training"]
    assert curve["validation_lp"].min() < 0.6 * curve["validation_lp"][0]
    assert curve["arrived"][1] < 0.9 < curve["arrived"][-1]


def test_the_paper_preset_learns_from_scratch_with_the_papers_settings(problem):
    model = model_class("airl").fit(*problem, Training(preset="paper", tuning={"iterations": 2}))
    hyperparameters, curve = model.hyper, model.tables["training"]
    assert (
        hyperparameters.epochs,
        hyperparameters.batch,
        hyperparameters.discount,
        hyperparameters.steps,
    ) == (10, 64, 0.99, 8916)
    assert model.start is None
    assert curve["validation_lp"][-1] < 0.6 * curve["validation_lp"][0]
    assert curve["discriminator_accuracy"][1:].is_between(0, 1).all()


def test_the_papers_stopping_rules():
    def curve(count, entropy, accuracy):
        return [{"entropy": entropy, "discriminator_accuracy": accuracy}] * count

    assert training.paper_rule(curve(19, 0.1, 0.9)) is None
    assert "entropy" in training.paper_rule(curve(10, 0.7, 0.9) + curve(10, 0.2, 0.9))
    assert training.paper_rule(curve(5, 0.6, 0.53) + curve(29, 0.6, 0.51)) is None
    assert "discriminator" in training.paper_rule(curve(30, 0.6, 0.49))


@pytest.mark.parametrize("name", ["airl", "dagger"])
def test_an_interrupted_run_resumes_to_the_same_model(problem, name, tmp_path, monkeypatch):
    kind, saving = model_class(name), Training(checkpoints=tmp_path / "new", tuning=TINY)
    whole = kind.fit(*problem, Training(tuning=TINY))
    monkeypatch.setattr(training, "CHECKPOINT_EVERY_S", 0.0)
    with repeatable(0):  # as `fit` trains
        run = kind.trainer(*problem, saving).run()
        assert [next(run)["iteration"] for _ in range(5)] == [1, 2, 3, 4, 5]

    monkeypatch.setattr(Mixed, "fit", None)  # the exact start is kept too
    lessons, choose = [], Cloning.some_routes
    monkeypatch.setattr(Cloning, "some_routes", lambda *a: lessons.append(1) or choose(*a))
    assert_same(kind.fit(*problem, saving), whole)
    assert len(lessons) == 1


def test_dnn_psl_resumes_to_the_same_model(problem, tmp_path, monkeypatch):
    kind, saving = model_class("dnn-psl"), Training(checkpoints=tmp_path, tuning={"iterations": 4})
    whole = kind.fit(*problem, Training(tuning=saving.tuning))
    with monkeypatch.context() as patch:
        patch.setattr(dnn_psl, "track", lambda run, *_: [next(run), next(run)])
        assert len(kind.fit(*problem, saving).tables["training"]) == 3
        assert_same(kind.fit(*problem, saving), whole)


def test_a_checkpoint_of_other_inputs_or_a_damaged_one_is_not_used(problem, tmp_path):
    (mdp, routes), kind = problem, model_class("bc")
    saving = Training(checkpoints=tmp_path, tuning=TINY)
    whole = kind.fit(mdp, routes, saving)
    assert len(kind.trainer(mdp, routes, saving).curve) == 7
    others = (
        (routes.take(np.arange(100)), saving),
        (routes, Training(Settings(seed=1), checkpoints=tmp_path, tuning=TINY)),
        (routes, Training(checkpoints=tmp_path, tuning=TINY | {"batch": 32})),
        (routes, Training(checkpoints=tmp_path, tuning=TINY, specified=True)),
    )
    assert all(len(kind.trainer(mdp, *other).curve) == 1 for other in others)
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:500])
    assert_same(kind.fit(mdp, routes, saving), whole)


def test_the_seed_alone_decides_the_model(problem):
    def fit(seed, workers):
        torch.manual_seed(workers)
        settings = Settings(seed=seed, workers=workers)
        return model_class("gail").fit(*problem, Training(settings, tuning=TINY))

    first = fit(0, 1)
    assert_same(first, fit(0, 3))
    assert not first.tables["training"].equals(fit(1, 1).tables["training"])


@pytest.mark.parametrize(
    "tuning",
    [{"iterations": 0}, {"batch": 2.5}, {"discount": 2}, {"bc_weight": "1"}, {"start": "warm"}],
)
def test_a_bad_setting_is_named(village, moody, tuning):
    with pytest.raises(InputError, match=next(iter(tuning))):
        learn(moody[0], village, model="airl", tuning=tuning)
