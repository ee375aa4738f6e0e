import pytest
from ingest_helpers import Site


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)
