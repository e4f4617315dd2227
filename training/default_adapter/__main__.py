"""The command `python -m needle.training.default_adapter`, which builds `needle:tuned-3`."""

from needle.training.default_adapter.build import main

if __name__ == "__main__":
    main()
