"""An admin console for a company's users, roles and groups (model-written)."""

from difflib import get_close_matches
from typing import Any, Literal

Role = Literal["viewer", "member", "billing", "admin"]
PROFILE = ("name", "title", "role", "status", "mfa", "last_login", "email")
USERS = [
    ("Amara Diallo", "Head of IT", "admin", "active", True, "2026-07-16", "amara@vela.test"),
    ("Sam Ortega", "Backend engineer", "member", "active", True, "2026-07-15", "sortega@vela.test"),
    ("Sam Lindqvist", "Recruiter", "member", "active", False, "2026-07-02", "saml@vela.test"),
    ("Robert Achebe", "Accountant", "billing", "active", True, "2026-07-14", "rachebe@vela.test"),
    ("Hana Novak", "Product designer", "member", "suspended", True, "2026-03-09", "hana.n@vela.test"),
    ("Theo Marsh", "Design contractor", "viewer", "active", False, "2026-01-22", "tmarsh@vela.test"),
    ("Elizabeth Cho", "Support lead", "member", "active", True, "2026-07-16", "echo@vela.test"),
    ("Kofi Mensah", "Data engineer", "admin", "active", False, "2026-07-10", "kofi@vela.test"),
    ("Ines Duarte", "Legal counsel", "viewer", "active", True, "2026-06-18", "ines.d@vela.test"),
    ("Pavel Rusu", "QA contractor", "member", "active", True, "2026-05-27", "prusu@vela.test"),
    ("Niamh Kelly", "Marketing intern", "viewer", "active", False, "2026-07-13", "nkelly@vela.test"),
    ("Omar Haddad", "Sales director", "member", "suspended", False, "2025-12-04", "omar@vela.test"),
]


class Directory:
    def __init__(self) -> None:
        self.users: dict[str, dict[str, Any]] = {u[-1]: dict(zip(PROFILE, u, strict=True)) for u in USERS}
        self.groups: dict[str, list[str]] = {
            "engineering": ["kofi@vela.test", "prusu@vela.test", "sortega@vela.test"],
            "design": ["hana.n@vela.test", "tmarsh@vela.test"],
            "finance": ["rachebe@vela.test"],
            "vpn-users": ["amara@vela.test", "kofi@vela.test", "prusu@vela.test", "tmarsh@vela.test"],
            "security": [],
        }
        self.outbox: list[tuple[str, str]] = []

    def _unknown(self, email: str | None = None, group: str | None = None) -> dict[str, Any] | None:
        for kind, key, known in (("user", email, list(self.users)), ("group", group, list(self.groups))):
            if key is not None and key not in known:
                return {"error": f"{kind}_not_found", "did_you_mean": get_close_matches(key, known, 1, 0.5)}
        return None

    def _patch(self, email: str, **changes: Any) -> dict[str, Any]:
        if error := self._unknown(email):
            return error
        self.users[email].update(changes)
        return {"name": self.users[email]["name"], **changes}

    def inviteUser(self, email: str, name: str, role: Role = "member") -> dict[str, Any]:
        """Invite a new person."""
        if email in self.users:
            return {"error": "already_exists"}
        self.users[email] = dict(zip(PROFILE, (name, "", role, "invited", False, None, email), strict=True))
        self.outbox.append((email, "invitation"))
        return {"invitation": f"INV-{len(self.users) + 70}"}

    def findUsers(self, q: str) -> dict[str, Any]:
        """Match q against name, email, job title, role and status."""
        keys = ("name", "email", "title", "role", "status")
        return {
            "users": [dict(u) for u in self.users.values() if any(q.lower() in u[k].lower() for k in keys)]
        }

    def assignRole(self, email: str, role: Role) -> dict[str, Any]:
        """Replace a user's role."""
        return self._patch(email, role=role)

    def suspendUser(self, email: str) -> dict[str, Any]:
        """Block sign-in now."""
        if self.users.get(email, {}).get("role") == "admin":
            return {"error": "admins_cannot_be_suspended"}
        return self._patch(email, status="suspended")

    def reactivateUser(self, email: str) -> dict[str, Any]:
        """Lift a suspension."""
        return self._patch(email, status="active")

    def setAccessExpiry(self, email: str, expiresOn: str) -> dict[str, Any]:
        """End access on a future date, yyyy-mm-dd."""
        return self._patch(email, expires=expiresOn)

    def sendPasswordReset(self, email: str) -> dict[str, Any]:
        """Email a reset link."""
        if error := self._unknown(email):
            return error
        self.outbox.append((email, "password reset"))
        return {"sent": True}

    def listGroupMembers(self, group: str) -> dict[str, Any]:
        """Group names are lower case."""
        return self._unknown(group=group) or {"members": list(self.groups[group])}

    def addToGroup(self, email: str, group: str) -> dict[str, Any]:
        """Add a user to a group."""
        if error := self._unknown(email, group):
            return error
        if email in self.groups[group]:
            return {"error": "already_in_group"}
        self.groups[group] = sorted([*self.groups[group], email])
        return {"group": group, "size": len(self.groups[group])}

    def removeFromGroup(self, email: str, group: str) -> dict[str, Any]:
        """Take a user out of a group."""
        if error := self._unknown(email, group):
            return error
        if email not in self.groups[group]:
            return {"error": "not_in_group"}
        self.groups[group].remove(email)
        return {"group": group, "size": len(self.groups[group])}
