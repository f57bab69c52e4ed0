"""Detects the layout of a tracking data set, reads its labels and rewrites them."""

from trackclean.datasets.reading import find_videos, read_sequences, read_video
from trackclean.datasets.sequence import LabelledSequence, Labels
from trackclean.datasets.types import LabelError, Video

__all__ = ["LabelError", "LabelledSequence", "Labels", "Video", "find_videos", "read_sequences", "read_video"]
