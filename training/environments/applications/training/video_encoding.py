"""A client of a cloud video transcoding service (model-written)."""

from typing import Any, Literal, TypedDict


class Audio(TypedDict):
    codec: Literal["aac", "opus", "flac"]
    kbps: int


class Transcoder:
    def __init__(self) -> None:
        self.queue: list[dict[str, Any]] = []

    def _queue(self, **job: Any) -> dict[str, str]:
        self.queue.append(job)
        return {"job": f"{0xC4E0 + 19 * len(self.queue):x}", "status": "queued"}

    def encode(
        self,
        src: str,
        codec: Literal["h264", "hevc", "vp9", "av1"],
        height: int | None = None,
        mbps: float | None = None,
        fps: float | None = None,
        two_pass: bool = False,
        audio: Audio | None = None,
    ) -> dict[str, str]:
        """Queue one rendition. Whatever is omitted stays as in the source.

        Args:
            src: file name
            height: pixels, 144 to 4320
            mbps: video bitrate, megabits per second
            fps: frames per second, up to 120
        """
        if (height is not None and not 144 <= height <= 4320) or (fps or 0) > 120:
            return {"error": "height is 144 to 4320, and fps at most 120"}
        return self._queue(src=src, codec=codec, height=height, mbps=mbps, fps=fps, two=two_pass, audio=audio)

    def cut(
        self, src: str, start_s: float, end_s: float, out: str | None = None, mute: bool = False
    ) -> dict[str, str]:
        """Queue an excerpt as a new file.

        Args:
            start_s: seconds from the beginning
            end_s: seconds from the beginning
            out: name of the new file
        """
        if end_s <= start_s:
            return {"error": "end_s must be after start_s"}
        return self._queue(src=src, start_s=start_s, end_s=end_s, out=out, mute=mute)

    def add_watermark(
        self,
        src: str,
        image: str,
        position: Literal["top_left", "top_right", "bottom_left", "bottom_right", "center"] = "bottom_right",
        opacity: float = 1.0,
        margin_px: int = 16,
    ) -> dict[str, str]:
        """Overlay an image on a video.

        Args:
            opacity: 0.0 (invisible) to 1.0 (solid)
            margin_px: distance from the edge
        """
        if not 0 <= opacity <= 1:
            return {"error": "opacity is 0.0 to 1.0"}
        return self._queue(src=src, image=image, position=position, opacity=opacity, margin_px=margin_px)

    def publish(
        self,
        src: str,
        protocol: Literal["hls", "dash"],
        captions: list[str] | None = None,
        countries: list[str] | None = None,
        expires: str | None = None,
    ) -> dict[str, str]:
        """Put a video online as a stream.

        Args:
            captions: two-letter language codes
            countries: two-letter codes of the only countries that may watch
            expires: last day online, yyyy-mm-dd
        """
        lists = {"captions": sorted(captions or []), "countries": sorted(countries or [])}
        return self._queue(src=src, protocol=protocol, expires=expires, **lists)

    def probe(self, src: str) -> dict[str, int]:
        """Read a file's length and picture height."""
        seed = sum(map(ord, src))
        return {"duration_s": 200 + seed % 700, "height": (720, 1080, 2160)[seed % 3]}

    def estimate_size(self, duration_s: float, mbps: float, audio_kbps: int = 128) -> dict[str, int]:
        """Predict an output's size.

        Args:
            duration_s: length in seconds
            mbps: video bitrate, megabits per second
        """
        return {"megabytes": round(duration_s * (mbps + audio_kbps / 1000) / 8)}
