"""Convert clips on one thread in a separate process, and print each conversion's wall time in seconds.

python -m benchmarks.convert {stabilize,transcode} ENCODER_JSON DESTINATION SOURCE...
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

from vstab.config import StabilizerConfig
from vstab.video.config import EncoderConfig
from vstab.video.reader import VideoReader
from vstab.video.reference_codec import transcode_video
from vstab.video.writer import VideoWriter

type Converter = Callable[[Path, Path, EncoderConfig], None]


def stabilize_clip(
    source: Path, destination: Path, encoder: EncoderConfig, config: StabilizerConfig | None = None
) -> None:
    # Import lazily, to exclude the import time from the plain transcode.
    from vstab.files import stabilize_file

    stabilize_file(source, destination, config, encoder, threads=1)


def reencode_clip(source: Path, destination: Path, encoder: EncoderConfig) -> None:
    with (
        VideoReader(source, threads=1) as reader,
        VideoWriter(destination, reader, encoder, threads=1) as writer,
    ):
        for frame in reader:
            writer.write(frame)


def main(action: str, encoder_json: str, destination: str, *sources: str) -> None:
    converter = {"stabilize": stabilize_clip, "transcode": transcode_video}[action]
    for source in sources:
        Path(destination).unlink(missing_ok=True)
        start_s = time.perf_counter()
        converter(Path(source), Path(destination), EncoderConfig(**json.loads(encoder_json)))
        print(time.perf_counter() - start_s)


if __name__ == "__main__":
    main(*sys.argv[1:])
