"""Data parallelism: every device holds all the weights, and processes one pack of each round."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_EVERYWHERE, _SPLIT = PartitionSpec(), PartitionSpec("data")


@dataclass(frozen=True)
class DeviceMesh:
    devices: tuple[Any, ...]

    @property
    def count(self) -> int:
        return len(self.devices)

    @cached_property
    def _mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), ("data",))

    def replicate(self, tree: Any) -> Any:
        return self._place(tree, _EVERYWHERE)

    def split(self, tree: Any) -> Any:
        """Give each device an equal share of each array's first axis."""
        return self._place(tree, _SPLIT)

    def gather(self, array: jax.Array) -> np.ndarray:
        """Collect the whole of a split array in every process."""
        return np.asarray(local(jax.device_put(array, NamedSharding(self._mesh, _EVERYWHERE))))

    def each(self, function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        """Make `function(replicated, split)` run on each device's share. Gradients sum over devices."""
        specs = (_EVERYWHERE, _SPLIT)
        return jax.shard_map(function, mesh=self._mesh, in_specs=specs, out_specs=_SPLIT, check_vma=False)

    def _place(self, tree: Any, spec: PartitionSpec) -> Any:
        # Every process holds the same values, so each fills its own devices and nothing is sent.
        sharding = NamedSharding(self._mesh, spec)
        return jax.tree.map(lambda a: jax.make_array_from_callback(a.shape, sharding, _reader(a)), tree)


def _reader(array: Any) -> Callable[[Any], Any]:
    return lambda index: array if all(each == slice(None) for each in index) else array[index]


def local(tree: Any) -> Any:
    """This process's copy of replicated arrays."""
    return jax.tree.map(lambda array: array.addressable_data(0), tree)


def is_leader() -> bool:
    """Whether this is the one process that writes the run's files."""
    return jax.process_index() == 0


def as_leader_decides(decision: bool) -> bool:
    """Machines may round differently, and one that stopped alone would leave the others waiting."""
    return bool(multihost_utils.broadcast_one_to_all(decision)) if jax.process_count() > 1 else decision


def wait_for_all(name: str) -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)
