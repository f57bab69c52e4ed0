"""The table schemas match the dataclasses that fill them."""

from dataclasses import fields

from jobs.stabilize.tables import CLIPS, FRAMES
from vstab.metrics import Measurements
from vstab.report import ClipReport, FrameReport


def list_field_names(dataclass):
    return [field.name for field in fields(dataclass)]


def test_every_report_field_has_a_column():
    assert FRAMES.schema.names == ["source", *list_field_names(FrameReport)]
    assert {*list_field_names(ClipReport), *list_field_names(Measurements)} <= set(CLIPS.schema.names)
