import pytest

from pohlang.tables import ReadOptions, read_table


@pytest.fixture
def read_file(tmp_path):
    """Write `content` to a file and read it, for a model that mentions the space-separated `names`."""

    def read_file(content, names="", file="t.csv", **options):
        path = tmp_path / file
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, ReadOptions(mentioned=names.split(), **options), file)

    return read_file


@pytest.fixture
def get_values():
    """Return a typed column as a list of numbers or labels, with None for an empty cell."""

    def get_values(table, name):
        column = table.get_column(name)
        return [
            None if value != value else column.labels[int(value)] if column.kind == "text" else value
            for value in column.values.tolist()
        ]

    return get_values
