import subprocess
import sys

import pytest

from vstab.video.config import EncoderConfig


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"codec": "vp9"}, "codec"),
        ({"encoder_preset": "quick"}, "encoder_preset"),
        ({"crf": 52}, "crf"),
        ({"crf": float("nan")}, "crf"),
        ({"codec": "av1", "crf": 0}, "crf"),
        ({"codec": "ffv1", "crf": 10}, "lossless"),
        ({"frame_rate": 0}, "frame_rate"),
    ],
)
def test_invalid_option_error_names_cause(options, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        EncoderConfig(**options)


def test_config_and_filenames_avoid_heavy_imports():
    code = (
        "import sys, vstab.video.config, vstab.video.filenames; assert not {'av', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
