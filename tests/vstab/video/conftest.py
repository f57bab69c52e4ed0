from types import SimpleNamespace

import pytest

from vstab.video.config import EncoderConfig
from vstab.video.reader import VideoReader
from vstab.video.track_plan import output_name
from vstab.video.writer import VideoWriter


@pytest.fixture
def transcode(tmp_path):
    """Return a function that copies a clip through `VideoReader` and `VideoWriter`."""

    def transcode_clip(source, name=None, *, threads=1, salvage=False, **options):
        path = tmp_path / "out" / (name or output_name(source))
        config = EncoderConfig(**{"encoder_preset": "ultrafast", **options})
        times_s = []
        with (
            VideoReader(source, threads=threads, frame_rate=config.frame_rate, salvage=salvage) as reader,
            VideoWriter(path, reader, config, threads=threads) as writer,
        ):
            for frame in reader:
                writer.write(frame)
                times_s.append(frame.time_s)
        return SimpleNamespace(path=path, times_s=times_s, notes="; ".join((*reader.notes, *writer.notes)))

    return transcode_clip
