import pytest

pytest.register_assert_rewrite("tests.history.helpers")


@pytest.fixture(autouse=True)
def no_slurm_of_the_machine(tmp_path, monkeypatch):
    """An import may ask Slurm for its name, and must reach none but a test's own."""
    empty = tmp_path / "no-slurm.conf"
    empty.touch()
    monkeypatch.setenv("SLURM_CONF", str(empty))
