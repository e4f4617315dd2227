"""A tracker for machine-learning experiments on a shared cluster (model-written)."""

from typing import Any, Literal

Phase = Literal["queued", "running", "done", "failed", "killed"]
Project = Literal["asr", "vision", "ranker"]

SCHEMA = ("run", "project", "user", "phase", "desc", "val_loss", "lr", "gpus", "step")
RUNS = [
    ("amber-fox", "asr", "mei", "done", "conformer baseline", 0.412, 3e-4, 4, 80000),
    ("brisk-owl", "asr", "mei", "running", "specaugment sweep", 0.398, 3e-4, 4, 41200),
    ("calm-yak", "asr", "anton", "failed", "fp8 attention", None, 5e-4, 8, 310),
    ("dusty-elk", "asr", "anton", "done", "distilled student", 0.377, 1e-4, 2, 60000),
    ("eager-koi", "asr", "sade", "queued", "noisy call-centre data", None, 2e-4, 4, 0),
    ("faint-emu", "vision", "sade", "running", "ViT with mixup", 1.84, 1e-3, 8, 12500),
    ("giddy-ram", "vision", "leo", "done", "ResNet baseline", 1.21, 1e-2, 2, 90000),
    ("hazy-cod", "vision", "leo", "running", "no warmup ablation", 6.93, 1e-3, 4, 7400),
    ("icy-wren", "vision", "mei", "queued", "512px crops", None, 5e-4, 8, 0),
    ("jolly-ant", "vision", "sade", "done", "frozen backbone", 1.47, 1e-3, 1, 30000),
    ("keen-bat", "vision", "anton", "killed", "label smoothing", 1.66, 1e-3, 2, 18000),
    ("lucky-gnu", "ranker", "leo", "done", "pairwise loss", 0.263, 2e-5, 1, 25000),
    ("misty-eel", "ranker", "leo", "failed", "hard negatives", None, 2e-5, 2, 4100),
    ("noble-jay", "ranker", "anton", "running", "listwise loss", 0.241, 2e-5, 2, 19800),
    ("odd-lynx", "ranker", "sade", "queued", "LoRA rank 16", None, 1e-4, 1, 0),
    ("proud-hen", "ranker", "sade", "queued", "LoRA rank 64", None, 1e-4, 1, 0),
    ("quick-asp", "ranker", "mei", "done", "click debiasing", 0.289, 5e-5, 2, 25000),
    ("rusty-pug", "asr", "leo", "running", "streaming decoder", 0.455, 3e-4, 4, 22000),
]


class RunTracker:
    def __init__(self) -> None:
        self.runs: dict[str, dict[str, Any]] = {
            r[0]: {**dict(zip(SCHEMA, r, strict=True)), "tags": [], "keep_until": None} for r in RUNS
        }
        self.serving = {"asr": "amber-fox", "vision": "giddy-ram", "ranker": "quick-asp"}

    def _run(self, run: str, *phases: str) -> dict[str, Any]:
        if run not in self.runs:
            raise LookupError(f"run not found: {run} (expected a slug; use ls or grep)")
        if phases and self.runs[run]["phase"] not in phases:
            raise RuntimeError(f"{run}: phase={self.runs[run]['phase']}, need {'|'.join(phases)}")
        return self.runs[run]

    def _table(self, runs: list[dict[str, Any]]) -> dict[str, Any]:
        return {"columns": list(SCHEMA[:6]), "rows": [[r[c] for c in SCHEMA[:6]] for r in runs]}

    def _patch(self, record: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
        old, record[key] = record[key], value
        return {"run": record["run"], "field": key, "old": old, "new": value}

    def ls(
        self, project: Project | None = None, phase: Phase | None = None, user: str | None = None
    ) -> dict[str, Any]:
        """Table of runs. Filters are ANDed."""
        where = {"project": project, "phase": phase, "user": user and user.lower()}
        return self._table([r for r in self.runs.values() if all(r[k] == v for k, v in where.items() if v)])

    def grep(self, pattern: str) -> dict[str, Any]:
        """Table of runs whose slug or desc has `pattern` as a substring."""
        return self._table(
            [r for r in self.runs.values() if pattern.lower() in f"{r['run']} {r['desc']}".lower()]
        )

    def stat(self, run: str) -> dict[str, Any]:
        """Config + metrics for one `run` slug (lr, gpus, step, tags)."""
        return dict(self._run(run))

    def prod(self) -> dict[str, str]:
        """Which run each project serves in production."""
        return dict(self.serving)

    def launch(self, project: Project, desc: str, lr: float, gpus: int = 1) -> dict[str, str]:
        """Queue a new run. Returns its slug."""
        slug = f"young-cub-{len(self.runs) + 1}"
        row = (slug, project, "me", "queued", desc, None, lr, gpus, 0)
        self.runs[slug] = {**dict(zip(SCHEMA, row, strict=True)), "tags": [], "keep_until": None}
        return {"queued": slug}

    def kill(self, run: str) -> dict[str, Any]:
        """Stop a running or queued `run`."""
        return self._patch(self._run(run, "running", "queued"), "phase", "killed")

    def requeue(self, run: str) -> dict[str, Any]:
        """Put a failed or killed `run` back in the queue."""
        return self._patch(self._run(run, "failed", "killed"), "phase", "queued")

    def set_lr(self, run: str, lr: float) -> dict[str, Any]:
        """Override the learning rate of a queued or running `run`."""
        return self._patch(self._run(run, "queued", "running"), "lr", lr)

    def set_gpus(self, run: str, gpus: int) -> dict[str, Any]:
        """Resize a queued or running `run`."""
        return self._patch(self._run(run, "queued", "running"), "gpus", gpus)

    def tag(self, run: str, tags: list[str]) -> dict[str, Any]:
        """Add `tags`; existing ones are kept."""
        record = self._run(run)
        return self._patch(record, "tags", sorted({*record["tags"], *tags}))

    def retain(self, run: str, until: str) -> dict[str, Any]:
        """Protect checkpoints from cleanup through `until` (YYYY-MM-DD)."""
        return self._patch(self._run(run), "keep_until", until)

    def promote(self, run: str) -> dict[str, str]:
        """Serve a done `run` in production, replacing its project's current one."""
        project = self._run(run, "done")["project"]
        old, self.serving[project] = self.serving[project], run
        return {"project": project, "old": old, "new": run}
