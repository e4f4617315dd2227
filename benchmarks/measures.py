"""What several of the training benchmarks measure."""

import resource

import needle
from needle.training.teaching.scoring import unrelated_rows


def peak_gigabytes():
    """This process's peak resident memory so far. Linux gives it in KiB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def on_unrelated_tools(weights, corpus="corpus:held_out", out=None):
    run = needle.evaluate(unrelated_rows(corpus), weights, out=out, progress=False)
    return "unrelated tools {value:.1%} of {n}".format(**run.summary["overall"]["exact_match"])
