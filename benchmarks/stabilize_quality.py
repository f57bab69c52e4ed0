"""Score the stability, cropping and sharpness of steadytrack and vid.stab, and the filled margins' accuracy.

Both run at their defaults and encode with x264 veryfast at CRF 20. See docs/reference/metrics.md.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean

import tyro

from benchmarks.clips import LOSSLESS_ARGUMENTS, ClipOptions, Size
from benchmarks.convert import Converter, stabilize_clip
from benchmarks.ffmpeg import build_input_args, find_vidstabs
from benchmarks.margins import CROP_FILTER, MarginScores, score_margins
from benchmarks.tables import Cell, print_table
from vstab.config import StabilizerConfig
from vstab.metrics import measure_files
from vstab.video.config import EncoderConfig

ENCODER = EncoderConfig(codec="h264", encoder_preset="veryfast", crf=20)

type Columns = dict[str, Callable[[list[float]], float]]
"""Maps a column name to the function that averages it over clips."""

QUALITY_COLUMNS: Columns = {
    **dict.fromkeys(["shake before, px", "shake after, px"], fmean),
    **dict.fromkeys(["shake ratio", "wobble ratio"], geometric_mean),
    **dict.fromkeys(["cropping ratio", "distortion", "stability", "detail kept", "measured fraction"], fmean),
}
MARGIN_COLUMNS: Columns = dict.fromkeys(
    ["filled fraction", "filled, dB", "edge replicated, dB", "source border, dB", "black fraction"], fmean
)


@dataclass(frozen=True, kw_only=True)
class Options(ClipOptions):
    size: Size | None = None
    """Resolution that the clips are scaled to, with grain added above 360p."""
    peers: bool = True
    """Also score each installed vid.stab."""
    margins: bool = True
    """Score steadytrack's filled margins. vid.stab has none: it zooms in."""
    stabilizer: StabilizerConfig = field(default_factory=StabilizerConfig)


def score_quality(options: Options, name: str, stabilizer: Converter, clip: Path) -> list[float | None]:
    """Run `stabilizer` on `clip`, and return the values of `QUALITY_COLUMNS`."""
    output = options.make_clip_path(f"quality/{name}", clip.name)
    stabilizer(clip, output, ENCODER)
    result = measure_files(clip, output)
    return [
        result.shake_before_px,
        result.shake_after_px,
        compute_ratio(result.shake_after_px, result.shake_before_px),
        compute_ratio(result.wobble_after_px, result.wobble_before_px),
        result.cropping_ratio,
        result.distortion,
        result.stability,
        result.detail_kept,
        result.measured_share,
    ]


def compute_ratio(after: float | None, before: float | None) -> float | None:
    return after / before if before and after else None


def score_margin_fill(options: Options, clip: Path) -> MarginScores:
    cropped = options.derive_clip(
        clip, "cropped", *build_input_args(clip), "-vf", CROP_FILTER, *LOSSLESS_ARGUMENTS
    )
    output = options.make_clip_path("margins", cropped.stem)
    stabilize_clip(cropped, output, ENCODER, options.stabilizer)
    return score_margins(clip, cropped, output)


def print_scores(
    title: str, columns: Columns, clips: dict[str, Path], scorer: Callable[[Path], Sequence[float | None]]
) -> None:
    def measure_rows() -> Iterator[list[Cell]]:
        scores = []
        for name, clip in clips.items():
            scores.append(scorer(clip))
            yield [name, *scores[-1]]
        defined = ([value for value in column if value is not None] for column in zip(*scores, strict=True))
        pairs = zip(columns.values(), defined, strict=True)
        yield ["**mean**", *(average(values) if values else None for average, values in pairs)]

    print_table(title, ["clip", *columns], measure_rows(), decimals=3)


def main(options: Options) -> None:
    clips = {source.name: options.prepare_clip(source, options.size) for source in options.list_sources()}
    stabilizers: dict[str, Converter] = {"steadytrack": partial(stabilize_clip, config=options.stabilizer)}
    if options.peers:
        stabilizers |= {peer.name: peer.stabilize_clip for peer in find_vidstabs()}
    print(f"Shake and wobble ratios are after / before, with geometric means. Outputs are in {options.work}.")
    for name, stabilizer in stabilizers.items():
        print_scores(name, QUALITY_COLUMNS, clips, partial(score_quality, options, name, stabilizer))
    if options.margins:
        print_scores("steadytrack's margins", MARGIN_COLUMNS, clips, partial(score_margin_fill, options))


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
