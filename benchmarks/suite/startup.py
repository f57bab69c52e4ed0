"""Start-up time of a new process. The smallest cases of the `jobs` group measure Ray's start-up."""

from collections.abc import Iterator

from benchmarks.stabilize_speed import STUB_FRAME_COUNT
from benchmarks.suite.case import Baseline, Case, Comparison, PythonCommand
from benchmarks.suite.inputs import Inputs
from jobs.cli import VERBS

_INTERPRETER = Baseline("a bare Python", PythonCommand(("-c", "pass")))


def list_cases() -> Iterator[Case]:
    for arguments in (["--help"], *([verb, "--help"] for verb in VERBS)):
        yield Case(" ".join(["steadytrack", *arguments]), "none", _prepare_command, arguments)
    yield Case("import vstab, trackclean", "none", _prepare_script, "import vstab, trackclean")
    yield Case("the first stabilize_file", f"{STUB_FRAME_COUNT} frames", _prepare_first_clip)
    yield Case("the first clean_track", f"{STUB_FRAME_COUNT} frames", _prepare_first_track)


def _prepare_command(inputs: Inputs, arguments: list[str]) -> Comparison:
    return Comparison(PythonCommand(("-m", "jobs.cli", *arguments)), [_INTERPRETER])


def _prepare_script(inputs: Inputs, code: str, imports: str | None = None) -> Comparison:
    (script := inputs.scratch / "script.py").write_text(code)
    (subject := PythonCommand((script,)))()  # The first run after an installation compiles kernels.
    baseline = Baseline(imports, PythonCommand(("-c", imports))) if imports else _INTERPRETER
    return Comparison(subject, [baseline])


def _prepare_first_clip(inputs: Inputs) -> Comparison:
    paths = str(inputs.get_clips("360p", STUB_FRAME_COUNT)[0]), str(inputs.scratch / "first.mp4")
    return _prepare_script(inputs, f"import vstab; vstab.stabilize_file{paths}", "import av, cv2, numba")


def _prepare_first_track(inputs: Inputs) -> Comparison:
    _, jpegs, track = inputs.get_sequences("360p")[0]
    arguments = list(map(str, jpegs[:STUB_FRAME_COUNT])), track.boxes[:STUB_FRAME_COUNT].tolist()
    code = f"import trackclean; trackclean.clean_track{arguments}"
    return _prepare_script(inputs, code, "import cv2, numba")
