import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The directory of real videos and labels. Skips the test if STEADYTRACK_TEST_DATA is not set."""
    directory = os.environ.get("STEADYTRACK_TEST_DATA")
    if not directory:
        pytest.skip("STEADYTRACK_TEST_DATA is not set")
    return Path(directory)


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """A real S3 server. Skips the test if SeaweedFS is not installed."""
    from tests.s3_server import S3Server, find_weed_binary

    if not find_weed_binary():
        pytest.skip("`weed` is not on PATH, and STEADYTRACK_TEST_WEED is not set")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server = S3Server(tmp_path_factory.mktemp("s3"))
        try:
            server.start()
            yield server
        finally:
            server.kill()
