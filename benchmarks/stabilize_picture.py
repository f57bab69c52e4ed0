"""Draw the README's stabilization figure from a synthetic shaky clip."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro
from matplotlib.figure import Figure

from vstab import stabilize_arrays
from vstab.synthetic import generate_shaky_path, render_frames

_FRAME_COUNT, _WIDTH_PX, _HEIGHT_PX = 150, 400, 225
_AVERAGED_FRAMES = np.s_[60:90]


@dataclass(frozen=True, kw_only=True)
class Options:
    output: Path = Path("docs/images/stabilize.jpg")


def main(options: Options) -> None:
    poses = generate_shaky_path(_FRAME_COUNT, seed=2)
    source = np.array(list(render_frames(poses, _WIDTH_PX, _HEIGHT_PX, seed=2)))
    clips = {"Source": source, "Stabilized": np.array(list(stabilize_arrays(source)))}
    figure = Figure(figsize=(9, 5.4), dpi=100, layout="constrained")
    for (mean_axes, slit_axes), (name, clip) in zip(figure.subplots(2, 2), clips.items(), strict=True):
        mean_axes.imshow(clip[_AVERAGED_FRAMES].mean(0).round().astype(np.uint8))
        mean_axes.set_title(f"{name}: the mean of one second", loc="left")
        column = clip[:, :, _WIDTH_PX // 2].swapaxes(0, 1)
        slit_axes.imshow(column, extent=(0, _WIDTH_PX, _HEIGHT_PX, 0), interpolation="bilinear")
        slit_axes.set_title(f"{name}: the middle column over five seconds", loc="left")
    for axes in figure.axes:
        axes.set_axis_off()
    options.output.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.output, pil_kwargs={"quality": 85, "optimize": True})


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
