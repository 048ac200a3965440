import pytest

from pohlang.check import check_model
from pohlang.data import build_dataset, open_sources
from pohlang.syntax import parse


@pytest.fixture
def check_with_files(tmp_path, monkeypatch):
    """Write each keyword's text as a CSV file, and check a model against them."""
    monkeypatch.chdir(tmp_path)

    def check_with_files(text, **files):
        for name, content in files.items():
            (tmp_path / f"{name}.csv").write_text(content)
        model = parse(text, file="m.poh", directory=tmp_path)
        sources = open_sources(model)
        return check_model(model, sources, None), sources

    return check_with_files


@pytest.fixture
def build(check_with_files):
    return lambda text, **files: build_dataset(*check_with_files(text, **files))
