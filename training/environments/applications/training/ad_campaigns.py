"""An advertising account's campaigns, budgets and audiences (model-written)."""

from typing import Any, Literal

Channel = Literal["search", "social", "video", "display"]
FIELDS = ("name", "channel", "status", "daily_budget", "spend", "clicks", "conversions", "end_date")
CAMPAIGNS = {
    "cmp_11": ("Spring tents", "search", "active", 80, 2140, 3900, 112, "2028-05-31"),
    "cmp_14": ("Spring tents", "video", "active", 150, 4480, 1720, 19, "2028-04-30"),
    "cmp_18": ("Cart reminders", "display", "active", 35, 910, 2650, 204, None),
    "cmp_22": ("Black Friday", "social", "ended", 400, 5600, 14800, 731, "2027-11-29"),
    "cmp_25": ("Trail shoes", "social", "paused", 60, 1330, 2210, 48, "2028-06-15"),
    "cmp_29": ("Brand keywords", "search", "active", 25, 1875, 6100, 390, None),
    "cmp_33": ("Kayak launch", "video", "paused", 200, 0, 0, 0, "2028-07-31"),
    "cmp_36": ("Student discount", "social", "active", 45, 620, 980, 7, "2028-04-21"),
    "cmp_40": ("Winter clearance", "display", "active", 90, 3050, 1430, 26, "2028-04-15"),
    "cmp_43": ("Newsletter signup", "social", "paused", 15, 240, 870, 95, None),
}


class AdsAccount:
    def __init__(self) -> None:
        self.campaigns: dict[str, dict[str, Any]] = {
            key: dict(zip(FIELDS, row, strict=True)) for key, row in CAMPAIGNS.items()
        }
        self.audiences = {
            "aud_2": "Past buyers",
            "aud_5": "Hikers in Scotland",
            "aud_7": "Parents",
            "aud_9": "Ages 18-24",
        }

    def _mutate(self, campaign_id: str, **changes: Any) -> dict[str, Any]:
        if campaign_id not in self.campaigns:
            return {"error": {"code": 404, "message": "Unknown campaign. See ads_get_campaigns."}}
        if self.campaigns[campaign_id]["status"] == "ended":
            return {"error": {"code": 409, "message": "An ended campaign is read-only."}}
        self.campaigns[campaign_id].update(changes)
        return {"success": True}

    def ads_get_campaigns(self) -> dict[str, Any]:
        """Every campaign in the account."""
        return {key: {f: c[f] for f in FIELDS[:4]} for key, c in self.campaigns.items()}

    def ads_get_insights(self, campaign_id: str) -> dict[str, Any]:
        """Spend, clicks, conversions and end date of a campaign (e.g. cmp_7)."""
        if campaign_id not in self.campaigns:
            return {"error": {"code": 404, "message": "Unknown campaign. See ads_get_campaigns."}}
        return dict(self.campaigns[campaign_id])

    def ads_get_audiences(self) -> dict[str, str]:
        """Saved audiences."""
        return dict(self.audiences)

    def ads_set_audience(self, campaign_id: str, audience_id: str) -> dict[str, Any]:
        """Target a campaign at a saved audience."""
        if audience_id not in self.audiences:
            return {"error": {"code": 404, "message": "Unknown audience. See ads_get_audiences."}}
        return self._mutate(campaign_id, audience=audience_id)

    def ads_set_budget(self, campaign_id: str, daily_budget: float) -> dict[str, Any]:
        """Set the daily budget in GBP, from 5 to 1000."""
        if not 5 <= daily_budget <= 1000:
            return {"error": {"code": 400, "message": "The budget must be from 5 to 1000."}}
        return self._mutate(campaign_id, daily_budget=daily_budget)

    def ads_set_end_date(self, campaign_id: str, end_date: str) -> dict[str, Any]:
        """Set the last day of delivery (ISO 8601)."""
        return self._mutate(campaign_id, end_date=end_date)

    def ads_pause(self, campaign_id: str) -> dict[str, Any]:
        """Stop delivery for now."""
        return self._mutate(campaign_id, status="paused")

    def ads_resume(self, campaign_id: str) -> dict[str, Any]:
        """Start delivery of a paused campaign."""
        return self._mutate(campaign_id, status="active")

    def ads_create_campaign(
        self, name: str, channel: Channel, daily_budget: float, end_date: str | None = None
    ) -> dict[str, Any]:
        """Create a campaign. It starts paused."""
        if not 5 <= daily_budget <= 1000:
            return {"error": {"code": 400, "message": "The budget must be from 5 to 1000."}}
        key = f"cmp_{34 + len(self.campaigns)}"
        row = (name, channel, "paused", daily_budget, 0, 0, 0, end_date)
        self.campaigns[key] = dict(zip(FIELDS, row, strict=True))
        return {"status": "paused", "id": key}
