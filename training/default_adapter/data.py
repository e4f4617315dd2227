"""Write the default model's development sets from public data. docs/development-sets.md describes them."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from needle.errors import NeedleError
from needle.model.files.folder import replace_file
from needle.training.default_adapter.public.sets import development_sets
from needle.training.synthesis.rows import Row


def write_sets(sets: dict[str, list[Row]], out: Path) -> None:
    for name, rows in sets.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        replace_file(out / name, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode())


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m needle.training.default_adapter.data", description=__doc__
    )
    parser.add_argument("folder", type=Path, help="the folder of public data")
    parser.add_argument("out", type=Path, help="the folder for the sets")
    args = parser.parse_args(arguments)
    try:
        sets = {f"development/{name}.jsonl": rows for name, rows in development_sets(args.folder).items()}
        write_sets(sets, args.out)
    except (NeedleError, OSError) as error:
        parser.exit(1, f"error: {error}\n")
    for name, rows in sets.items():
        print(f"{len(rows):>6,}  {args.out / name}")


if __name__ == "__main__":
    main()
