"""Draw the README's cleaning figure: original and repaired boxes on the demo's synthetic data set.

python -m benchmarks.clean_picture docs/images/clean.jpg
"""

import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

from jobs.command.rendering import NEW_COLOUR, OLD_COLOUR
from jobs.synthetic_data import write_dataset
from trackclean import clean_track
from trackclean.datasets import read_sequences

_TILE_PX = np.array([300, 220])
_ZOOM = 1.25


def main(output_path: Path) -> None:
    """Write one tile per issue type to `output_path`: the repair of median severity, to avoid bias."""
    tiles: dict[str, list[tuple[float, np.ndarray]]] = {}
    with tempfile.TemporaryDirectory() as scratch_directory:
        write_dataset(Path(scratch_directory))
        for sequence in read_sequences(scratch_directory):
            track = sequence.track
            cleaned = clean_track(sequence.frame_paths, track.boxes, track.visible)
            for row in np.flatnonzero(cleaned.changed & track.usable):
                issue = cleaned.issue[row].replace("_", " ")
                tile = _draw_tile(sequence.frame_paths[row], track.boxes[row], cleaned.boxes[row], issue)
                tiles.setdefault(issue, []).append((cleaned.severity[row], tile))
    row_image = np.hstack([sorted(pairs, key=lambda p: p[0])[len(pairs) // 2][1] for pairs in tiles.values()])
    legend = np.full((34, row_image.shape[1], 3), 255, np.uint8)
    _draw_text(legend, "given label", (8, 22), OLD_COLOUR)
    _draw_text(legend, "repaired", (130, 22), NEW_COLOUR)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(output_path), np.vstack([row_image, legend]), [cv2.IMWRITE_JPEG_QUALITY, 88])


def _draw_tile(image_path: Path, old_box: np.ndarray, new_box: np.ndarray, issue: str) -> np.ndarray:
    image = cv2.resize(np.asarray(cv2.imread(str(image_path))), None, fx=_ZOOM, fy=_ZOOM)
    image = cv2.convertScaleAbs(image, alpha=0.6, beta=90)  # Reduce contrast, to make the boxes visible.
    for box, colour in ((old_box, OLD_COLOUR), (new_box, NEW_COLOUR)):
        cv2.rectangle(image, np.round(box * _ZOOM).astype(int).tolist(), _convert_hex_to_bgr(colour), 3)
    centre = (old_box[:2] + new_box[:2] + (old_box[2:] + new_box[2:]) / 2) / 2 * _ZOOM
    left, top = np.clip(centre - _TILE_PX / 2, 0, image.shape[1::-1] - _TILE_PX).astype(int)
    crop = image[top : top + _TILE_PX[1], left : left + _TILE_PX[0]]
    tile = np.pad(crop, ((30, 0), (3, 3), (0, 0)), constant_values=255)
    _draw_text(tile, issue, (6, 21), "#212529")
    return tile


def _draw_text(image: np.ndarray, text: str, origin: tuple[int, int], colour: str) -> None:
    bgr = _convert_hex_to_bgr(colour)
    cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.6, bgr, 1, cv2.LINE_AA)


def _convert_hex_to_bgr(colour: str) -> list[int]:
    return list(bytes.fromhex(colour[1:])[::-1])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
