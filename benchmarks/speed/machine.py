"""What this machine can do at best: the limits that the timings stand against."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from engines import THREADS


def limits():
    import jax
    import jax.numpy as jnp

    parts = np.split(np.ones(2**28, np.uint32), THREADS)  # 1 GB, far beyond any cache
    with ThreadPoolExecutor(THREADS) as pool:
        figures = {
            "read GB/s": sum(p.nbytes for p in parts) / _best(lambda: list(pool.map(np.max, parts))) / 1e9
        }
    for dtype, result in (("float32", "float32"), ("bfloat16", "float32"), ("int8", "int32")):
        square = jnp.ones((2048, 2048), dtype)
        product = jax.jit(lambda a, result=result: jnp.matmul(a, a, preferred_element_type=result))
        seconds = _best(lambda product=product, square=square: product(square).block_until_ready())
        figures[f"{dtype} matmul GFLOP/s"] = 2 * 2048**3 / seconds / 1e9
    return figures


def _best(work):
    times = []
    for _ in range(8):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)
