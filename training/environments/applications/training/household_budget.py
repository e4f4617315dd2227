"""A couple's spending log, with a monthly limit for each category (model-written)."""

from typing import Any, Literal

Category = Literal["groceries", "bills", "transport", "fun", "home"]
Account = Literal["debit", "credit", "cash"]

COLUMNS = ("id", "date", "payee", "amount", "category", "account", "cleared")
ROWS = [
    (101, "2025-09-01", "City Water", 48.2, "bills", "debit", True),
    (102, "2025-09-02", "Aldi", 86.4, "groceries", "debit", True),
    (103, "2025-09-03", "Shell", 52.0, "transport", "credit", True),
    (104, "2025-09-05", "Roxy Cinema", 27.0, "fun", "credit", False),
    (105, "2025-09-06", "Farmers Market", 19.5, "groceries", "cash", False),
    (106, "2025-09-08", "IKEA", 134.0, "home", "credit", False),
    (107, "2025-09-09", "Fastlink Internet", 60.0, "bills", "debit", False),
    (108, "2025-09-10", "Aldi", 73.1, "groceries", "credit", False),
    (109, "2025-09-12", "Airport Parking", 36.0, "transport", "debit", False),
    (110, "2025-09-13", "Luigi's Pizza", 41.0, "fun", "cash", False),
    (111, "2025-09-14", "Ace Hardware", 12.75, "home", "debit", True),
    (112, "2025-09-15", "Metro Electric", 94.8, "bills", "debit", False),
    (113, "2025-09-16", "Shell", 44.5, "transport", "debit", False),
]


class Budget:
    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = [dict(zip(COLUMNS, row, strict=True)) for row in ROWS]
        self.limits = {"groceries": 400.0, "bills": 250.0, "transport": 120.0, "fun": 100.0, "home": 150.0}
        self.next_id = 114

    def _row(self, txn_id: int) -> dict[str, Any]:
        for row in self.rows:
            if row["id"] == txn_id:
                return row
        raise ValueError(f"no transaction {txn_id}")

    def list_transactions(
        self, category: Category | None = None, account: Account | None = None, cleared: bool | None = None
    ) -> list[dict[str, Any]]:
        """List transactions, oldest first."""
        wanted = {"category": category, "account": account, "cleared": cleared}
        rows = [r for r in self.rows if all(v is None or r[k] == v for k, v in wanted.items())]
        return [{k: r[k] for k in COLUMNS[:4]} for r in sorted(rows, key=lambda r: r["date"])]

    def get_transaction(self, txn_id: int) -> dict[str, Any]:
        """Return one transaction in full."""
        return dict(self._row(txn_id))

    def add_transaction(
        self, payee: str, amount: float, category: Category, account: Account = "debit"
    ) -> dict[str, int]:
        """Record new spending."""
        row = (self.next_id, "2025-09-17", payee, amount, category, account, False)
        self.rows.append(dict(zip(COLUMNS, row, strict=True)))
        self.next_id += 1
        return {"id": row[0]}

    def set_amount(self, txn_id: int, amount: float) -> str:
        """Correct a transaction's amount."""
        row = self._row(txn_id)
        if row["cleared"]:
            raise ValueError(f"transaction {txn_id} has cleared, so its amount is locked")
        row["amount"] = amount
        return "ok"

    def set_category(self, txn_id: int, category: Category) -> str:
        """Change a transaction's category."""
        self._row(txn_id)["category"] = category
        return "ok"

    def set_date(self, txn_id: int, date: str) -> str:
        """Change a transaction's date (YYYY-MM-DD)."""
        self._row(txn_id)["date"] = date
        return "ok"

    def set_cleared(self, txn_id: int, cleared: bool) -> str:
        """Mark whether a transaction has cleared the bank."""
        self._row(txn_id)["cleared"] = cleared
        return "ok"

    def delete_transaction(self, txn_id: int) -> str:
        """Delete a transaction."""
        self.rows.remove(self._row(txn_id))
        return "deleted"

    def get_budget(self, category: Category) -> dict[str, float]:
        """Return a category's limit, total spent and money left."""
        spent = round(sum(r["amount"] for r in self.rows if r["category"] == category), 2)
        limit = self.limits[category]
        return {"limit": limit, "spent": spent, "left": round(limit - spent, 2)}

    def set_limit(self, category: Category, limit: float) -> str:
        """Set a category's monthly limit."""
        self.limits[category] = limit
        return "ok"
