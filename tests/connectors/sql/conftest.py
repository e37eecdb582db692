import uuid

import pytest

from support.sql import Client


@pytest.fixture(scope="session")
def shared_database(postgres):
    return postgres.new_database()


@pytest.fixture
def pg(shared_database, workspace):
    """An empty schema, which costs far less than a database."""
    schema = f"s{uuid.uuid4().hex}"
    client = Client(f"{shared_database}?options=-csearch_path%3D{schema}", workspace.folder)
    client.schema = schema
    with client.closing:
        client.run(f"CREATE SCHEMA {schema}")
        yield client


@pytest.fixture
def lite(work_folder):
    client = Client("sqlite:///data.db", work_folder)
    with client.closing:
        yield client


@pytest.fixture(params=["pg", "lite"])
def db(request):
    return request.getfixturevalue(request.param)
