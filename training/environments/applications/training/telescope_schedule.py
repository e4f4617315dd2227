"""The observing queue, dome and camera of a university telescope (model-written)."""

from typing import Any, Literal

KEYS = ("target", "observer", "band", "exposure_s", "altitude", "night", "status", "id")
# fmt: off
QUEUE = [
    ("Crab Nebula", "Okafor", "Ha", 600, 54, "2027-02-11", "queued", 201),
    ("Andromeda Galaxy", "Lindqvist", "B", 300, 27, "2027-02-11", "queued", 202),
    ("Comet Encke", "Bose", "R", 90, 18, "2027-02-11", "queued", 203),
    ("Orion Nebula", "Tanaka", "Ha", 120, 41, "2027-02-11", "done", 204),
    ("Algol", "Reyes", "V", 15, 68, "2027-02-11", "queued", 205),
    ("Whirlpool Galaxy", "Okafor", "R", 900, 33, "2027-02-12", "queued", 206),
    ("Pleiades", "Reyes", "B", 45, 62, "2027-02-12", "queued", 207),
    ("Vesta", "Bose", "V", 30, 36, "2027-02-13", "queued", 208),
    ("Orion Nebula", "Lindqvist", "V", 180, 41, "2027-02-13", "queued", 209),
    ("Jupiter", "Tanaka", "R", 2, 47, "2027-02-15", "queued", 210),
    ("Beehive Cluster", "Marsh", "V", 60, 51, "2027-02-15", "queued", 211),
    ("Quasar 3C 273", "Okafor", "B", 1200, 9, "2027-02-18", "queued", 212),
]
# fmt: on
Band = Literal["B", "V", "R", "Ha"]


class Observatory:
    def __init__(self) -> None:
        self.queue: list[dict[str, Any]] = [dict(zip(KEYS, row, strict=True)) for row in QUEUE]
        self.sky = {"wind_kmh": 22, "humidity_pct": 71, "cloud_pct": 15, "seeing_arcsec": 1.8}
        self.rig: dict[str, Any] = {"dome": "closed", "ccd_c": -12, "dew_heater": False, "pointing": None}

    def _open(self, obs_id: int) -> dict[str, Any]:
        for obs in self.queue:
            if obs["id"] == obs_id:
                return obs if obs["status"] == "queued" else {"error": f"{obs_id} is already {obs['status']}"}
        return {"error": f"no observation {obs_id}"}

    def weather(self) -> dict[str, float]:
        """Wind, humidity, cloud and seeing now."""
        return dict(self.sky)

    def rig_status(self) -> dict[str, Any]:
        """Dome, camera temperature and dew heater."""
        return dict(self.rig)

    def rig_set(
        self,
        dome: Literal["open", "closed"] | None = None,
        ccd_c: int | None = None,
        dew_heater: bool | None = None,
    ) -> dict[str, Any]:
        """Change the given settings.

        :param ccd_c: camera temperature, -40 to 10
        """
        if ccd_c is not None and not -40 <= ccd_c <= 10:
            return {"error": "ccd_c must be -40 to 10"}
        given = {"dome": dome, "ccd_c": ccd_c, "dew_heater": dew_heater}
        self.rig.update({k: v for k, v in given.items() if v is not None})
        return dict(self.rig)

    def obs_start(self, obs_id: int) -> dict[str, Any]:
        """Slew to an observation and begin exposing."""
        obs = self._open(obs_id)
        if "error" in obs:
            return obs
        if obs["altitude"] < 15:
            return {"error": f"target is at {obs['altitude']} degrees, under the mount's limit of 15"}
        if self.rig["dome"] == "closed":
            return {"error": "dome is closed; open it first"}
        obs["status"] = "running"
        self.rig["pointing"] = obs["target"]
        return {"running": obs["target"]}

    def obs_list(self, observer: str | None = None, night: str | None = None) -> dict[str, Any]:
        """List observations.

        :param observer: surname
        :param night: YYYY-MM-DD
        """
        rows = [o for o in self.queue if observer is None or o["observer"].lower() == observer.lower()]
        rows = [o for o in rows if night in (None, o["night"])]
        keys = KEYS if observer or night else ("target", "observer", "status", "id")
        return {"items": [{k: o[k] for k in keys} for o in rows], "total": len(rows)}

    def obs_get(self, obs_id: int) -> dict[str, Any]:
        """One observation, with its altitude in degrees now."""
        return next((dict(o) for o in self.queue if o["id"] == obs_id), {"error": f"no observation {obs_id}"})

    def obs_edit(
        self, obs_id: int, band: Band | None = None, exposure_s: int | None = None, night: str | None = None
    ) -> dict[str, Any]:
        """Change an observation's filter band, exposure or night."""
        obs = self._open(obs_id)
        if "error" in obs:
            return obs
        given = {"band": band, "exposure_s": exposure_s, "night": night}
        changes = {k: v for k, v in given.items() if v is not None}
        obs.update(changes)
        return {"target": obs["target"], **changes}

    def obs_cancel(self, obs_id: int) -> dict[str, Any]:
        """Drop an observation."""
        obs = self._open(obs_id)
        if "error" in obs:
            return obs
        obs["status"] = "cancelled"
        return {"cancelled": obs["target"]}

    def obs_add(self, target: str, observer: str, band: Band, exposure_s: int) -> dict[str, Any]:
        """Queue a new observation."""
        row = (target, observer, band, exposure_s, 45, None, "queued", 201 + len(self.queue))
        self.queue.append(dict(zip(KEYS, row, strict=True)))
        return {"id": row[-1]}
