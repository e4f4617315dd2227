"""The command `python -m needle.training.tuned_model`, which builds `needle:tuned-1`."""

from needle.training.default_adapter.first_model import main

if __name__ == "__main__":
    main()
