"""Small media files for tests, written and inspected with PyAV alone."""

from fractions import Fraction

import av
import numpy as np

SAMPLE_RATE = 48_000


def generate_moving_images(frame_count, width_px=96, height_px=64):
    """Yield smooth, saturated RGB images, each different from the previous one."""
    y, x = np.mgrid[:height_px, :width_px]
    for index in range(frame_count):
        waves = [np.sin((x + 2 * index) / 7), np.cos((y + index) / 5), np.sin((x + y - 3 * index) / 11)]
        yield (128 + 80 * np.stack(waves, axis=-1)).astype(np.uint8)


def write_video(
    path,
    images=12,
    *,
    size=(96, 64),
    rate=30,
    times_s=None,
    codec="libx264",
    pix_fmt="yuv420p",
    options=None,
    audio=(),
    subtitle=None,
    tags=None,
    muxer=None,
    muxer_options=None,
    configure=None,
):
    """Write a clip to `path`, and return `path`.

    `images` is a count of generated images of `size` (width, height), or RGB arrays, or VideoFrames.
    `times_s` overrides the constant `rate`. `audio` lists a codec for each stream of a tone that starts at 0.
    `subtitle` is the text of a cue at 0.1 s. `configure(container, video)` runs before encoding starts, and
    may return packets to mux.
    """
    images = list(generate_moving_images(images, *size) if isinstance(images, int) else images)
    frames = [p if isinstance(p, av.VideoFrame) else av.VideoFrame.from_ndarray(p, "rgb24") for p in images]
    time_base = 1 / Fraction(rate) if times_s is None else Fraction(1, 30_000)
    times_s = [index / rate for index in range(len(frames))] if times_s is None else times_s
    defaults = {
        "libx264": {"preset": "veryfast", "crf": "14"},
        "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=none"},
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(f"file:{path}", "w", format=muxer, container_options=muxer_options or {}) as container:
        container.metadata.update(tags or {})
        video = container.add_stream(codec, rate, {**defaults.get(codec, {}), **(options or {})})
        video.cctx.width, video.cctx.height, video.cctx.pix_fmt = frames[0].width, frames[0].height, pix_fmt
        video.cctx.time_base = time_base
        video.cctx.thread_count = 1
        audio_streams = [container.add_stream(name, SAMPLE_RATE, layout="stereo") for name in audio]
        packets = [_build_subtitle_packet(container, subtitle)] if subtitle else []
        packets += (configure(container, video) or []) if configure else []
        for frame, time_s in zip(frames, times_s, strict=True):
            frame.pts, frame.time_base = round(time_s / time_base), time_base
            packets += video.encode(frame)
        packets += video.encode(None)
        for number, stream in enumerate(audio_streams, 1):
            packets += _encode_tone(stream, 440 * number, times_s[-1] + 1 / rate)
        container.mux(sorted(packets, key=lambda packet: (packet.dts or 0) * (packet.time_base or 0)))
    return path


def write_image(path, image, *, pix_fmt=None):
    """Write an RGB array or a VideoFrame as JPEG, PNG, BMP or TIFF, by suffix. Return `path`."""
    lossless = {".png": ("png", "rgb24"), ".bmp": ("bmp", "bgr24"), ".tif": ("tiff", "rgb24")}
    codec, default_format = lossless.get(path.suffix, ("mjpeg", "yuvj420p"))
    frame = image if isinstance(image, av.VideoFrame) else av.VideoFrame.from_ndarray(image, "rgb24")
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt = frame.width, frame.height, pix_fmt or default_format
    encoder.qmin = encoder.qmax = 2
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(map(bytes, [*encoder.encode(frame), *encoder.encode(None)])))
    return path


def write_images(directory, images=12, *, name="{:04d}.jpg", size=(96, 64)):
    """Write `images`, a count or RGB arrays, to `directory`, numbered from 1. Return `directory`."""
    images = generate_moving_images(images, *size) if isinstance(images, int) else images
    for number, image in enumerate(images, 1):
        write_image(directory / name.format(number), image)
    return directory


def decode_frames(path):
    """Return every VideoFrame of the first video stream."""
    with av.open(f"file:{path}") as container:
        return list(container.decode(video=0))


def read_packets(path, kind, index=0):
    """Return (time in seconds, bytes) for each packet of stream `index` of type `kind`, such as "audio"."""
    with av.open(f"file:{path}") as container:
        packets = container.demux(**{kind: index})
        return [(float((p.pts or 0) * p.time_base), bytes(p)) for p in packets if p.size]


def list_packet_spans(path):
    """Return (byte offset, size) for each packet of the first video stream."""
    with av.open(path) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def truncate_file(path, fraction=0.6):
    """Truncate the file to `fraction` of its size, and return `path`."""
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * fraction)])
    return path


def zero_block(path, offset, byte_count=4096):
    """Overwrite part of a file with zeros, as a bad disk sector does."""
    content = bytearray(path.read_bytes())
    content[offset : offset + byte_count] = bytes(len(content[offset : offset + byte_count]))
    path.write_bytes(content)
    return path


def generate_noise(frame_count, width_px=96, height_px=64):
    """Return RGB frames that compress poorly, so that packets dominate the file size."""
    return np.random.default_rng(0).integers(0, 256, (frame_count, height_px, width_px, 3), dtype=np.uint8)


def _encode_tone(stream, frequency_hz, duration_s):
    tone = 8000 * np.sin(2 * np.pi * frequency_hz * np.arange(int(duration_s * SAMPLE_RATE)) / SAMPLE_RATE)
    packets = []
    for start in range(0, len(tone), 960):
        samples = np.repeat(tone[start : start + 960], 2).astype(np.int16)[None]
        audio_frame = av.AudioFrame.from_ndarray(samples, "s16", "stereo")
        audio_frame.sample_rate, audio_frame.pts, audio_frame.time_base = (
            SAMPLE_RATE,
            start,
            Fraction(1, SAMPLE_RATE),
        )
        packets += stream.encode(audio_frame)
    return packets + stream.encode(None)


def _build_subtitle_packet(container, text):
    is_matroska = container.format.name == "matroska"
    stream = container.add_mux_stream("subrip" if is_matroska else "mov_text", time_base=Fraction(1, 1000))
    stream.metadata["language"] = "fra"
    content = text.encode()
    packet = av.Packet(content if is_matroska else len(content).to_bytes(2) + content)
    packet.stream, packet.time_base = stream, Fraction(1, 1000)
    packet.pts, packet.dts, packet.duration = 100, 100, 150
    return packet
