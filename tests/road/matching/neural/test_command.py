import subprocess
import sys

import pytest

import viatrace
from viatrace.errors import InputError


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"matcher": "hmm"}, "Choose from stgm, bilstm"),
        ({"trips": 10**9}, "`trips` must be from 50 to 20,000"),
        ({"epochs": 0}, "`epochs` must be"),
        ({"folds": 1}, "`folds` must be"),
        ({"learning_rates": [float("nan")]}, "`learning_rates` must be"),
        ({"widths": [64, 128], "folds": 0}, "needs `folds`"),
    ],
)
def test_a_bad_option_is_refused_before_any_work(options, message):
    with pytest.raises(InputError, match=message):
        viatrace.road.train_matcher("never read.pbf", **options)


def test_without_torch_it_says_how_to_install_the_extra(tmp_path):
    program = "import sys; sys.modules['torch'] = None; from viatrace.cli import main; main()"
    arguments = ["road", "train-matcher", "city.pbf", "-o", tmp_path / "out"]
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True)
    assert done.returncode == 2
    assert b'pip install ".[neural]"' in done.stderr
