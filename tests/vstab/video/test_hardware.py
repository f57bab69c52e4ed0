"""NVDEC and NVENC: checks that need no GPU, and a round trip on one."""

import av
import pytest
import torch

from tests.jobs.test_stabilize import FRAME_COUNT, write_clip
from vstab import DeviceError, EncoderConfig, files, stabilize_file
from vstab.video import hardware
from vstab.video.pixels import PixelLayout
from vstab.video.reader import VideoReader


@pytest.mark.parametrize("codec", ["h264", "hevc"])
@pytest.mark.parametrize("chroma", ["gray", "420", "422", "444"])
@pytest.mark.parametrize("bit_depth", [8, 10, 16])
def test_nvenc_format_is_supported(codec, chroma, bit_depth):
    layout = hardware.select_nvenc_layout(codec, PixelLayout(chroma=chroma, bit_depth=bit_depth))
    assert hardware.get_nvenc_format(layout) in {
        pixel_format.name for pixel_format in av.Codec(f"{codec}_nvenc", "w").video_formats
    }


def test_nvdec_failure_falls_back_to_cpu(tmp_path, monkeypatch):
    write_clip(tmp_path / "a.mp4")
    monkeypatch.setattr(files, "check_nvdec", lambda gpu: None)
    monkeypatch.setattr(files, "parse_gpu_index", lambda device: 99)
    report = stabilize_file(tmp_path / "a.mp4", tmp_path / "b.mp4", nvdec=True)
    assert len(report.frames) == FRAME_COUNT
    assert report.notes[0].startswith("decoded on the CPU, because NVDEC")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
@pytest.mark.parametrize("nvenc", [False, True])
def test_gpu_round_trip(tmp_path, nvenc):
    write_clip(tmp_path / "a.mp4")
    encoder = EncoderConfig(nvenc=nvenc)
    try:
        files.check_hardware("cuda", encoder, nvdec=True)
    except DeviceError as error:
        pytest.skip(str(error))
    report = stabilize_file(tmp_path / "a.mp4", tmp_path / "b.mp4", None, encoder, device="cuda", nvdec=True)
    assert not any("decoded on the CPU" in note for note in report.notes)
    with VideoReader(tmp_path / "b.mp4") as reader:
        assert sum(1 for _ in reader) == FRAME_COUNT
