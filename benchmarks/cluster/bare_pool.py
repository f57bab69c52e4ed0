"""Baseline for the stabilize job: a process pool that calls the library, largest clip first.

python -m benchmarks.cluster.bare_pool INPUT OUTPUT WORKERS ENCODER_PRESET [NETWORK ...]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.convert import stabilize_clip
from vstab.config import StabilizerConfig
from vstab.video.config import EncoderConfig


def main(source: str, output_directory: str, worker_count: str, preset: Any, *networks: Any) -> None:
    clips = sorted(Path(source).rglob("*.*"), key=lambda clip: -clip.stat().st_size)
    outputs = [Path(output_directory, f"{index}.mp4") for index in range(len(clips))]
    encoder, config = EncoderConfig(encoder_preset=preset), StabilizerConfig(networks=networks)
    with ProcessPoolExecutor(int(worker_count)) as pool:
        list(pool.map(partial(stabilize_clip, encoder=encoder, config=config), clips, outputs))


if __name__ == "__main__":
    main(*sys.argv[1:])
