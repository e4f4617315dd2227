"""A researcher's saved links, sorted into folders (model-written)."""

from typing import Any

SEED = [
    (1, "Pandas groupby guide", "pandas.example/groupby", 1, True, False, 41),
    (2, "Bayesian priors explained", "statsblog.example/priors", 2, False, False, 2),
    (3, "Sourdough starter basics", "crumb.example/starter", 3, True, True, 17),
    (5, "Matplotlib colour maps", "mpl.example/cmaps", 1, True, True, 63),
    (6, "Night trains in Europe", "railfan.example/night", 4, False, False, 5),
    (8, "Bayesian model checking", "arxiv.example/2011.018", 2, True, False, 9),
    (9, "Regex cheat sheet", "quickref.example/regex", 1, True, False, 88),
    (10, "Weeknight dal", "spicetin.example/dal", 3, False, False, 0),
    (12, "Lisbon on foot", "wander.example/lisbon", 4, True, False, 3),
    (13, "Bootstrap confidence intervals", "statsblog.example/boot", 2, False, True, 12),
    (14, "Pandas merge pitfalls", "devnotes.example/merge", 1, False, False, 1),
    (17, "Sourdough pizza dough", "crumb.example/pizza", 3, False, False, 6),
    (18, "Undoing a git rebase", "devnotes.example/reflog", 1, True, False, 24),
    (20, "Kyoto temple map", "wander.example/kyoto", 4, False, False, 4),
]


class Bookmarks:
    def __init__(self) -> None:
        keys = ("title", "url", "folder_id", "read", "starred", "visits")
        self.links: dict[int, dict[str, Any]] = {
            row[0]: dict(zip(keys, row[1:], strict=True)) | {"remind": None} for row in SEED
        }
        self.folders = {1: "Coding", 2: "Stats", 3: "Cooking", 4: "Travel", 5: "Archive"}

    def _set(self, id: int, key: str, value: Any) -> dict[str, Any]:
        if id not in self.links:
            return {"error": "unknown bookmark"}
        self.links[id][key] = value
        return {"id": id, key: value}

    def search(self, q: str) -> list[dict[str, Any]]:
        """Find bookmarks with this text in the title or url."""
        return [
            {"id": i, "title": b["title"], "url": b["url"], "read": b["read"]}
            for i, b in self.links.items()
            if q.lower() in f"{b['title']} {b['url']}".lower()
        ]

    def add(self, url: str, title: str, folder_id: int | None = None) -> dict[str, Any]:
        """Save a link."""
        if folder_id is not None and folder_id not in self.folders:
            return {"error": "unknown folder"}
        for i, b in self.links.items():
            if b["url"] == url:
                return {"error": f"already saved as {i}"}
        new = max(self.links, default=0) + 1
        blank = {"read": False, "starred": False, "visits": 0, "remind": None}
        self.links[new] = {"title": title, "url": url, "folder_id": folder_id, **blank}
        return {"id": new}

    def star(self, id: int, on: bool) -> dict[str, Any]:
        """Star or unstar a bookmark."""
        return self._set(id, "starred", on)

    def mark_read(self, id: int) -> dict[str, Any]:
        """Mark a bookmark read."""
        return self._set(id, "read", True)

    def rename(self, id: int, title: str) -> dict[str, Any]:
        """Retitle a bookmark."""
        return self._set(id, "title", title)

    def move(self, id: int, folder_id: int) -> dict[str, Any]:
        """Put a bookmark in a folder."""
        if folder_id not in self.folders:
            return {"error": "unknown folder"}
        return self._set(id, "folder_id", folder_id)

    def remind(self, id: int, on_date: str) -> dict[str, Any]:
        """Resurface a bookmark on an ISO date."""
        return self._set(id, "remind", on_date)

    def remove(self, id: int) -> dict[str, Any]:
        """Delete a bookmark."""
        if id not in self.links:
            return {"error": "unknown bookmark"}
        if self.links[id]["starred"]:
            return {"error": "starred bookmarks are protected; unstar it first"}
        del self.links[id]
        return {"removed": id}

    def show(self, id: int) -> dict[str, Any]:
        """Everything about one bookmark."""
        return {"id": id, **self.links[id]} if id in self.links else {"error": "unknown bookmark"}

    def list_all(
        self, read: bool | None = None, starred: bool | None = None, folder_id: int | None = None
    ) -> list[dict[str, Any]]:
        """List bookmarks, optionally filtered."""
        return [
            {"id": i, "title": b["title"], "visits": b["visits"]}
            for i, b in self.links.items()
            if read in (None, b["read"])
            and starred in (None, b["starred"])
            and folder_id in (None, b["folder_id"])
        ]

    def list_folders(self) -> list[dict[str, Any]]:
        """Folder ids and names."""
        return [{"folder_id": i, "name": name} for i, name in self.folders.items()]
