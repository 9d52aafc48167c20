import pytest

torch = pytest.importorskip("torch")

from viatrace.errors import InputError  # noqa: E402
from viatrace.road import torch_support as support  # noqa: E402


def learner(seed):
    with support.repeatable(seed):
        module = torch.nn.Linear(3, 1)
    return {"module": module, "adam": torch.optim.Adam(module.parameters(), 0.1)}


def take_steps(parts, steps):
    for _ in range(steps):
        parts["adam"].zero_grad()
        parts["module"](torch.eye(3)).square().sum().backward()
        parts["adam"].step()
    return parts["module"].weight


def test_resuming_from_a_checkpoint_is_exact(tmp_path):
    first, resumed, path = learner(1), learner(2), tmp_path / "checkpoint.safetensors"
    take_steps(first, 3)
    support.save_checkpoint(path, first, {"epoch": 3})
    assert support.load_checkpoint(path, resumed) == {"epoch": 3}
    assert torch.equal(take_steps(resumed, 3), take_steps(learner(1), 6))


def test_a_missing_or_damaged_checkpoint_means_starting_afresh(tmp_path):
    path = tmp_path / "checkpoint.safetensors"
    assert support.load_checkpoint(path, learner(1)) is None
    path.write_bytes(b"half a file")
    assert support.load_checkpoint(path, learner(1)) is None


def test_weights_come_back_and_another_models_are_refused(tmp_path):
    saved, other = learner(1)["module"], learner(2)["module"]
    content = support.pack_weights(support.weights_of(saved))
    support.load_weights(content, other, "w")
    assert torch.equal(other.weight, saved.weight)
    with pytest.raises(InputError, match="does not hold this model"):
        support.load_weights(content, torch.nn.Linear(4, 1), "w")


def test_the_callers_random_state_and_threads_are_put_back():
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    learner(5)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads
