"""What the processor can do, and the compiler options that suit it. These change speed, and never results."""

import os
from functools import cache
from typing import Any

import jax
import numpy as np
from numpy._core._multiarray_umath import __cpu_features__

# The first three would split a fused multiply and sum into passes that each write out their result. The last
# removes optimization barriers, after which the input would be computed again for every row of the weights.
_SPLITTING_PASSES = "tree_reduction_rewriter,dot-library-rewriter,library-rewriter,cse_barrier_expander"


@cache
def is_cpu() -> bool:
    return jax.default_backend() == "cpu"


def cores() -> int:
    """How many this process may use. Only Linux can keep a process to some of them."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def has_bfloat16_instructions() -> bool:
    return is_cpu() and __cpu_features__.get("AVX512BF16", False)


def emulates_bfloat16() -> bool:
    """True on x86 without those instructions. Other processors have not been measured."""
    return is_cpu() and __cpu_features__.get("AVX2", False) and not has_bfloat16_instructions()


def has_int8_instructions() -> bool:
    return is_cpu() and __cpu_features__.get("AVX512VNNI", False)


@cache
def fusing_options() -> dict[str, Any] | None:
    """The compiler options that a fused multiply and sum needs, or None if they cannot be used here."""
    if not is_cpu():
        return None
    options = {"xla_disable_hlo_passes": _SPLITTING_PASSES, "xla_cpu_prefer_vector_width": 512}
    try:
        jax.jit(lambda x: x, compiler_options=options).lower(np.int32(0)).compile()
    except jax.errors.JaxRuntimeError:  # another version of XLA may not know them
        return None
    return options
