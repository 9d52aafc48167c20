import os
import subprocess
import sys


def test_a_cached_kernel_notices_an_edit_to_its_callee_in_another_file(tmp_path):
    (tmp_path / "caller.py").write_text(
        "from callee import answer\nfrom viatrace.jit import kernel\n\n"
        "@kernel\ndef ask():\n    return answer()\n"
    )
    for answer in (1, 22):
        (tmp_path / "callee.py").write_text(
            f"from viatrace.jit import hot\n\n@hot\ndef answer():\n    return {answer}\n"
        )
        command = [sys.executable, "-c", "import caller; print(caller.ask())"]
        assert int(subprocess.check_output(command, cwd=tmp_path)) == answer


def test_a_kernel_runs_with_nowhere_to_cache_it(tmp_path):
    (tmp_path / "lone.py").write_text(
        "from viatrace.jit import kernel\n\n@kernel\ndef ask():\n    return 7\n"
    )
    blocked = tmp_path / "__pycache__"  # a file, under which not even root can write
    blocked.touch()
    env = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
    env |= dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(blocked))
    command = [sys.executable, "-c", "import lone; print(lone.ask())"]
    assert int(subprocess.check_output(command, cwd=tmp_path, env=env)) == 7
