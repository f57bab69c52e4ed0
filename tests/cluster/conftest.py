import pytest

from cluster.storage import parse_location
from tests.cluster.corpus import Corpus
from tests.cluster.fake_store import locate_in_fake_store


@pytest.fixture(params=["disk", "store"])
def corpus(request, tmp_path):
    return Corpus(tmp_path, parse_location if request.param == "disk" else locate_in_fake_store)


@pytest.fixture
def local_corpus(tmp_path):
    return Corpus(tmp_path, parse_location)
