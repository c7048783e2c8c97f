from types import SimpleNamespace

from harrow_blade.attempt import STUCK_SECONDS, Attempt


def test_a_command_that_the_blade_lost_track_of_ends_with_tractors_code(tmp_path):
    attempt = Attempt({"key": ("uid", 1, 1)}, SimpleNamespace(spill_folder=str(tmp_path)), lambda attempt: None)
    attempt.launched = True
    for _ in range(STUCK_SECONDS):
        assert attempt.result is None
        attempt.check_worker(attempt.started_at)
    assert attempt.result["code"] == -223
