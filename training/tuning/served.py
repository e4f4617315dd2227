"""The weights of a run as an agent will run them once they are saved, but never quantized."""

from dataclasses import replace

from needle.agent.backends.local import MAX_CONTEXT, LocalBackend
from needle.agent.loaded_model import LoadedModel, load_model
from needle.model.engine.batching import Engine
from needle.model.engine.unmerged import UnmergedAdapter
from needle.model.files.adapter import stacked
from needle.model.files.folder import ModelFiles
from needle.model.files.loading import load_adapter, load_params
from needle.model.params import Params
from needle.training.tuning.methods import Lora, method_for
from needle.training.tuning.recipe import Recipe


class Served:
    def __init__(self, files: ModelFiles, recipe: Recipe):
        self.start = load_model(files, dtype=recipe.dtype)
        self.config, base = self.start.engine.config, self.start.engine.params
        self.method = method_for(recipe, self.config)
        # Only the trainer's own passes run on weights into which the start's adapter is merged.
        self.frozen = load_params(files, dtype=recipe.dtype)[1] if files.adapter else base
        self._adapter = load_adapter(files, self.config)

    def tuned(self, tuned: Params) -> LoadedModel:
        """The start with `tuned`. The compiled programs take weights as arguments, so none is built again."""
        if isinstance(self.method, Lora):
            adapter = stacked(self._adapter, self.method.adapter(tuned["blocks"]))
            return replace(self.start, adapter=UnmergedAdapter(adapter, self.config))
        params = self.method.inference_params(self.frozen, tuned)
        return replace(
            self.start, engine=Engine(self.config, params, self.start.engine.stop_ids), adapter=None
        )


def backend_on(model: LoadedModel, max_context: int = MAX_CONTEXT) -> LocalBackend:
    """The start's calibration is left out, because it does not hold for other weights."""
    backend = LocalBackend(quantize="none", max_context=max_context)
    backend.model = replace(model, calibration={})
    return backend
