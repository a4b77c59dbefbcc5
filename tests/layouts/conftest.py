import pytest

from tests.helpers.cases import make_database, query, snapshot
from tests.helpers.postgres import running_server


@pytest.fixture(scope="module")
def server():
    with running_server() as running:
        yield running


class Sqlite:
    is_postgres = False

    def __init__(self, folder):
        self.folder = folder / "store"
        self.folder.mkdir()

    def create(self, script):
        self.store = str(self.folder / "app.db")
        make_database(self.folder / "app.db", script)
        return self.store

    def rows(self, sql):
        return query(self.store, sql)

    def snapshot(self):
        return snapshot(self.folder)


class Postgres:
    is_postgres = True

    def __init__(self, server):
        self.server = server

    def create(self, script):
        self.name = self.server.create(script)
        return self.server.url(self.name)

    def rows(self, sql):
        return self.server.run(self.name, sql)

    def snapshot(self):
        return self.server.snapshot(self.name)


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    return Sqlite(tmp_path) if request.param == "sqlite" else Postgres(request.getfixturevalue("server"))


@pytest.fixture
def sqlite(tmp_path):
    return Sqlite(tmp_path)


@pytest.fixture
def layout(tmp_path):
    def saved(text):
        path = tmp_path / "mine.toml"
        path.write_text(text, encoding="utf-8")
        return path

    return saved
