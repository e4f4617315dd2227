"""A family's photo library, with albums, tags and favourites (model-written)."""

from copy import deepcopy
from datetime import date
from typing import Any

# fmt: off
_PHOTOS = [
    ("a3f1", "Yellow tram on a hill", "2025-05-03", "Lisbon", "street", "Portugal", True),
    ("7c2e", "Custard tarts", "2025-05-03", "Lisbon", "food", "Portugal", False),
    ("d94b", "Sunset over the bridge", "2025-05-06", "Porto", "sunset river", "Portugal", False),
    ("1be8", "Sunset from the pier", "2025-08-14", "Brighton", "sunset sea", "", False),
    ("f06a", "Mila with a sandcastle", "2025-08-14", "Brighton", "mila sea", "Family", True),
    ("52dc", "Seagull stealing chips", "2025-08-15", "Brighton", "bird food", "", False),
    ("b7e3", "Grandpa blowing out candles", "2025-09-21", "Leeds", "birthday", "Family", False),
    ("9a4d", "Lemon cake", "2025-09-21", "Leeds", "birthday food", "", False),
    ("c815", "Fox in the garden", "2025-10-09", "Home", "wildlife", "Nature", True),
    ("3fb9", "Red mushrooms", "2025-10-26", "Sherwood", "autumn", "Nature", False),
    ("e27c", "Fireworks, out of focus", "2025-11-05", "York", "night blurry", "", False),
    ("6d0f", "Parking receipt", "2025-11-18", "York", "document", "", False),
    ("8eb2", "Mila in the school play", "2025-12-12", "Leeds", "mila", "Family", False),
    ("4ca7", "Snowman with a green scarf", "2026-01-08", "Home", "snow", "Family", False),
    ("0d5b", "Robin on the fence", "2026-01-09", "Home", "bird snow", "Nature", False),
    ("ab64", "Northern lights", "2026-02-11", "Tromso", "night", "Norway", True),
    ("2f9c", "Husky sled team", "2026-02-12", "Tromso", "dog snow", "Norway", False),
    ("ce30", "Thumb over the lens", "2026-02-12", "Tromso", "blurry", "", False),
    ("75ad", "Fishing boats at dawn", "2026-02-14", "Lofoten", "sea", "Norway", False),
    ("bd18", "Scanned wedding portrait", "2026-03-01", "Home", "scan", "", False),
]
# fmt: on


class PhotoLibrary:
    def __init__(self) -> None:
        self.photos: dict[str, dict[str, Any]] = {
            key: {
                "id": key,
                "caption": caption,
                "taken": taken,
                "place": place,
                "tags": sorted(tags.split()),
                "albums": [album] if album else [],
                "favourite": favourite,
                "trashed": key == "6d0f",
            }
            for key, caption, taken, place, tags, album, favourite in _PHOTOS
        }
        self.album_names = ["Family", "Nature", "Norway", "Portugal", "To Print"]

    def _photos(self, ids: list[str]) -> list[dict[str, Any]]:
        for key in ids:
            if key not in self.photos:
                raise LookupError(f"unknown photo id: {key}")
        return [self.photos[key] for key in dict.fromkeys(ids)]

    def _album(self, name: str) -> str:
        for album in self.album_names:
            if album.lower() == name.lower():
                return album
        raise LookupError(f"unknown album: {name} (there are {', '.join(self.album_names)})")

    def find(self, text: str = "", album: str = "", favourites_only: bool = False) -> list[dict[str, Any]]:
        """Look for photos outside the trash. The text is matched against captions, places and tags."""
        wanted = self._album(album) if album else None
        words = text.lower().split()
        return [
            deepcopy({key: p[key] for key in ("id", "caption", "place", "tags", "favourite")})
            for p in self.photos.values()
            if not p["trashed"]
            and (wanted is None or wanted in p["albums"])
            and (p["favourite"] or not favourites_only)
            and all(w in " ".join([p["caption"], p["place"], *p["tags"]]).lower() for w in words)
        ]

    def info(self, photo_id: str) -> dict[str, Any]:
        """All the details of a photo, such as when it was taken and which albums it is in."""
        return deepcopy(self._photos([photo_id])[0])

    def albums(self) -> dict[str, int]:
        """The albums, and how many photos each has."""
        return {name: len(self.find(album=name)) for name in self.album_names}

    def trash_contents(self) -> list[dict[str, str]]:
        """The photos that are in the trash."""
        return [{"id": p["id"], "caption": p["caption"]} for p in self.photos.values() if p["trashed"]]

    def favourite(self, photo_ids: list[str], value: bool = True) -> dict[str, Any]:
        """Make photos favourites, or with value false, stop them being favourites."""
        for photo in self._photos(photo_ids):
            photo["favourite"] = value
        return {"photos": photo_ids, "favourite": value}

    def tag(self, photo_ids: list[str], label: str) -> dict[str, Any]:
        """Put one tag on photos."""
        for photo in self._photos(photo_ids):
            photo["tags"] = sorted({*photo["tags"], label.lower()})
        return {"photos": photo_ids, "tag_added": label.lower()}

    def untag(self, photo_ids: list[str], label: str) -> dict[str, Any]:
        """Take one tag off photos."""
        changed = [p for p in self._photos(photo_ids) if label.lower() in p["tags"]]
        for photo in changed:
            photo["tags"].remove(label.lower())
        return {"photos": [p["id"] for p in changed], "tag_removed": label.lower()}

    def caption(self, photo_id: str, text: str) -> dict[str, Any]:
        """Replace a photo's caption."""
        self._photos([photo_id])[0]["caption"] = text
        return {"photo": photo_id, "caption": text}

    def redate(self, photo_id: str, taken: str) -> dict[str, Any]:
        """Correct the day on which a photo was taken (YYYY-MM-DD)."""
        self._photos([photo_id])[0]["taken"] = date.fromisoformat(taken).isoformat()
        return {"photo": photo_id, "taken": taken}

    def new_album(self, name: str) -> dict[str, Any]:
        """Start an empty album."""
        if name.lower() in map(str.lower, self.album_names):
            raise ValueError(f"album exists: {name}")
        self.album_names = sorted([*self.album_names, name])
        return {"created": name}

    def add_to_album(self, photo_ids: list[str], album: str) -> dict[str, Any]:
        """Put photos in an existing album. They stay in any others."""
        name = self._album(album)
        for photo in self._photos(photo_ids):
            photo["albums"] = sorted({*photo["albums"], name})
        return {"photos": photo_ids, "added_to": name}

    def remove_from_album(self, photo_ids: list[str], album: str) -> dict[str, Any]:
        """Take photos out of an album. They stay in the library."""
        name = self._album(album)
        changed = [p for p in self._photos(photo_ids) if name in p["albums"]]
        for photo in changed:
            photo["albums"].remove(name)
        return {"photos": [p["id"] for p in changed], "removed_from": name}

    def trash(self, photo_ids: list[str]) -> dict[str, Any]:
        """Delete photos, by moving them to the trash."""
        for photo in self._photos(photo_ids):
            photo["trashed"] = True
        return {"trashed": photo_ids}

    def untrash(self, photo_ids: list[str]) -> dict[str, Any]:
        """Bring photos back from the trash."""
        for photo in self._photos(photo_ids):
            photo["trashed"] = False
        return {"recovered": photo_ids}
