"""The cases of `python -m benchmarks`. Each group is a module that defines `list_cases()`."""

GROUPS = (
    "startup",
    "video",
    "stabilizing",
    "warps",
    "cleaning",
    "smoothers",
    "datasets",
    "tracking",
    "training",
    "jobs",
)
