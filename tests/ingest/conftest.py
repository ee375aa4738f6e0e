import pytest
from ingest_helpers import Site


@pytest.fixture
def site(tmp_path):
    yield (site := Site(tmp_path))
    site.close()
