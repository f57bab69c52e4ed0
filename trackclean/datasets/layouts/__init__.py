"""One module per layout, each of which implements `layout.Layout`."""

from trackclean.datasets.layouts import got10k, lasot, mot, otb, plain, trackingnet, uav123, video_file, vot
from trackclean.datasets.layouts.layout import Layout

_MOST_SPECIFIC_FIRST: list[Layout] = [mot, otb, lasot, got10k, vot, uav123, trackingnet, plain, video_file]

LAYOUTS = {layout.NAME: layout for layout in _MOST_SPECIFIC_FIRST}
