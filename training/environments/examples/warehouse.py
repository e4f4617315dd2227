"""A warehouse. The model picks the variant of a product that has the right colour and the right size.

It must reserve the variant if any is in stock, and order more if none is.
"""

# ruff: noqa: SIM905
import random
import string
from typing import Any


class Warehouse:
    def reset(self, **task: Any) -> None:
        self._product, self._target = task["product"], task["target"]
        self._variants = {variant["sku"]: variant for variant in task["variants"]}
        self._in_stock = self._variants[self._target]["stock"] > 0
        self._actions: set[str] = set()

    def check_stock(self, product: str) -> dict[str, str]:
        """Get the SKU and the stock of each variant of a product.

        Args:
            product: The product's name.
        """
        if self._product not in product.lower():
            raise LookupError("not in the catalogue")
        return {sku: "{colour}, {size}, {stock} left".format(**v) for sku, v in self._variants.items()}

    def reserve(self, sku: str) -> dict[str, str]:
        """Set one unit aside.

        Args:
            sku: The variant's SKU.
        """
        return self._act("reserved", sku)

    def reorder(self, sku: str) -> dict[str, str]:
        """Order more from the supplier.

        Args:
            sku: The variant's SKU.
        """
        return self._act("reordered", sku)

    def get_reward(self) -> float:
        """1.0 if the right variant got the action that its stock calls for, and nothing else was done."""
        wanted = {f"{'reserved' if self._in_stock else 'reordered'} {self._target}"}
        self._wrong_writes = sorted(self._actions - wanted)
        return float(self._actions == wanted)

    def _act(self, action: str, sku: str) -> dict[str, str]:
        if sku not in self._variants:
            raise LookupError("no such SKU")
        self._actions.add(f"{action} {sku}")
        return {"status": f"{action} {sku}"}

    def _wanted_call(self) -> dict[str, Any]:
        return {"name": "reserve" if self._in_stock else "reorder", "arguments": {"sku": self._target}}

    def _confirms(self, calls: list[dict[str, Any]], messages: list[dict[str, Any]]) -> bool:
        """When the model asks, the user agrees to the change that they wanted and to no other."""
        return all(call["name"] == "check_stock" or call == self._wanted_call() for call in calls)

    def _reference_policy(self, messages: list[dict[str, Any]]) -> dict[str, Any] | str:
        """The right next turn, judged by the results that the model has seen so far."""
        results = [str(message["content"]) for message in messages if message["role"] == "tool"]
        done = "reserved" if self._in_stock else "reordered"
        if any(f"{done} {self._target}" in result for result in results):
            return f"It is {'in' if self._in_stock else 'out of'} stock, so I {done} {self._target}."
        if any(self._target in result and " left" in result for result in results):
            return self._wanted_call()
        return {"name": "check_stock", "arguments": {"product": self._product}}


PRODUCTS = (
    "raincoat backpack helmet apron hoodie tent blanket suitcase wetsuit cardigan hammock umbrella "
    "parka lampshade poncho flowerpot doormat kettle vest cushion"
).split()
COLOURS = "red blue green black white grey yellow orange purple brown".split()
SIZES = ["small", "medium", "large"]
REQUESTS = [
    "Reserve a {size} {colour} {product} if we have one. If not, reorder it.",
    "A customer wants the {product} in {colour}, size {size}. Reserve it, or reorder if it is sold out.",
    "If the {colour} {product} in {size} is out of stock, reorder it. Otherwise reserve one.",
    "Any {size} {product} left in {colour}? Reserve one if so, and reorder if not.",
    "Check the {product} stock: {colour}, {size}. None left means reorder, or else reserve one.",
]


def make_tasks(split: str, count: int = 100) -> list[dict[str, Any]]:
    """Seeded tasks. "train" and "test" draw on different products, colours and SKUs."""
    rng, half = random.Random(f"warehouse {split}"), ["train", "test"].index(split)
    letters = string.ascii_lowercase
    skus = [f"{first}{number}{last}" for first in letters for number in range(10, 100) for last in letters]
    skus = skus[half::7]
    tasks = []
    for _ in range(count):
        # With only two colours and three sizes, variants often share one of the two.
        kinds = [(colour, size) for colour in rng.sample(COLOURS[half::2], 2) for size in SIZES]
        kinds = rng.sample(kinds, rng.randint(3, 6))
        variants = [
            {"sku": sku, "colour": colour, "size": size, "stock": rng.choice([0, rng.randint(1, 40)])}
            for sku, (colour, size) in zip(rng.sample(skus, len(kinds)), kinds, strict=True)
        ]
        product, variant = rng.choice(PRODUCTS[half::2]), rng.choice(variants)
        query = rng.choice(REQUESTS).format(product=product, **variant)
        state = {"product": product, "variants": variants, "target": variant["sku"]}
        tasks.append({"query": query, "category": "in stock" if variant["stock"] else "sold out", **state})
    return tasks
