"""A fake object store: a local disk with a non-local filesystem type and no rename operation."""

from pyarrow.fs import LocalFileSystem

from cluster.storage import Location


class _FakeStore:
    type_name = "store"

    def __getattr__(self, name):
        assert name != "move", "an object store cannot rename"
        return getattr(LocalFileSystem(), name)


def locate_in_fake_store(path):
    return Location(_FakeStore(), str(path), "store://")
