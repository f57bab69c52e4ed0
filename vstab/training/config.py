"""Options of every training run. Imports nothing heavy, so that `--help` is fast."""

import math
from dataclasses import asdict, dataclass
from typing import Any

_NON_IDENTITY_FIELDS = ("checkpoint_steps", "log_steps", "loaders")


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """Optimizer, schedule and checkpoint options."""

    steps: int = 10_000
    """Number of optimizer steps, which is also the length of the learning rate schedule."""
    batch_size: int = 16
    """Samples per step, summed over all workers."""
    learning_rate: float = 1e-3
    """Peak AdamW learning rate, with linear warmup and cosine decay to zero."""
    warmup_share: float = 0.05
    """Fraction of the steps used for learning rate warmup."""
    weight_decay: float = 1e-4
    """AdamW weight decay coefficient."""
    max_gradient_norm: float = 1.0
    """Gradients are clipped to this norm, which limits the effect of an outlier batch."""
    mixed_precision: bool = True
    """Compute in bfloat16 on GPUs that support it. CPUs always use float32."""
    seed: int = 0
    """Seeds the initial weights, the sampling and the validation split."""
    checkpoint_steps: int = 500
    """Steps between checkpoints, each with a validation. An interruption loses at most this many steps."""
    log_steps: int = 50
    """Steps that are averaged into one logged value of each training metric."""
    loaders: int = 0
    """Data loader processes per worker. With 0, each worker loads its own batches."""

    def __post_init__(self) -> None:
        minimums = dict.fromkeys(("steps", "batch_size", "checkpoint_steps", "log_steps"), 1)
        for name, minimum in {**minimums, "weight_decay": 0, "seed": 0, "loaders": 0}.items():
            if not minimum <= getattr(self, name) < math.inf:
                raise ValueError(f"{name} must be at least {minimum}, not {getattr(self, name)}")
        for name in ("learning_rate", "max_gradient_norm"):
            if not 0 < getattr(self, name) < math.inf:
                raise ValueError(f"{name} must be above 0, not {getattr(self, name)}")
        if not 0 <= self.warmup_share <= 1:
            raise ValueError(f"warmup_share must be from 0 to 1, not {self.warmup_share}")

    @property
    def identity(self) -> dict[str, Any]:
        """The options that determine the weights. The others may change when a run resumes."""
        return {name: value for name, value in asdict(self).items() if name not in _NON_IDENTITY_FIELDS}

    def compute_learning_rate(self, step: int) -> float:
        """Return the learning rate of the update with the zero-based index `step`."""
        warmup_steps = int(self.warmup_share * self.steps)
        if step < warmup_steps:
            return self.learning_rate * (step + 1) / warmup_steps
        angle = math.pi * (step - warmup_steps) / (self.steps - warmup_steps)
        return self.learning_rate * (1 + math.cos(angle)) / 2

    def is_checkpoint_step(self, step_count: int) -> bool:
        return step_count % self.checkpoint_steps == 0 or step_count == self.steps
