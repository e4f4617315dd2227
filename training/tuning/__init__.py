"""One trainer for LoRA, full fine-tuning and training from scratch. JAX is imported when it starts."""

from needle.training.tuning.api import finetune
from needle.training.tuning.result import Training, load_training

__all__ = ["Training", "finetune", "load_training"]
