"""The state that a run resumes from, kept by orbax. A save is whole or absent, and only the last is kept."""

from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp


class Checkpoints:
    def __init__(self, folder: Path):
        options = ocp.CheckpointManagerOptions(
            max_to_keep=1, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        self._manager = ocp.CheckpointManager(folder, options=options)

    def restore(self, start: Any) -> tuple[int, Any]:
        """The last saved step and state, or else 0 and `start`."""
        step = self._manager.latest_step()
        if step is None:
            return 0, start
        leaves, tree = jax.tree.flatten(start)
        leaves = self._manager.restore(step, args=ocp.args.StandardRestore(leaves))
        return step, jax.tree.unflatten(tree, leaves)

    def save(self, step: int, state: Any) -> None:
        if step != self._manager.latest_step():
            self._manager.save(step, args=ocp.args.StandardSave(jax.tree.leaves(state)), force=True)

    def close(self) -> None:
        self._manager.close()
