"""Measure whether training's memory grows, on rows of mixed lengths from the packaged corpus.

    python benchmarks/training_memory.py runs/memory [--weights HuggingFaceTB/SmolLM2-135M-Instruct]

It prints the peak resident memory up to every twentieth step. The folder must be new.
"""

import argparse

from measures import peak_gigabytes

import needle


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out")
    parser.add_argument("--weights", help="default: the default model")
    parser.add_argument("--batch-size", type=int, default=2)
    args = parser.parse_args()
    sizes = []

    def report(entry):
        if entry["event"] == "step":
            sizes.append(entry["tokens"])
            if entry["step"] % 20 == 0:
                tokens = f"{min(sizes)} to {max(sizes)} tokens"
                print(f"step {entry['step']}: {peak_gigabytes():.2f} GB; {tokens}", flush=True)

    options = {"steps": 200, "batch_size": args.batch_size, "held_out": 0, "kl_weight": 0}
    needle.finetune(
        "corpus:validation", args.out, weights=args.weights, progress=False, callbacks=[report], **options
    )


if __name__ == "__main__":
    main()
