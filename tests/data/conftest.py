import pytest


@pytest.fixture(autouse=True)
def _in_awkward_folder(tmp_path, monkeypatch):
    (tmp_path / "données 1").mkdir()
    monkeypatch.chdir(tmp_path / "données 1")
