"""Find a network's tensors among those of a checkpoint, whatever prefixes its training code gave them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from mixwell.models.weights_file import NESTING

_WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")
"""What `torch.compile`, activation checkpointing and FSDP put into keys, at any depth."""
_AVERAGED = re.compile(r"(?<![a-z])(ema|swa|avg|averaged?)(?![a-z])", re.IGNORECASE)


class Match(NamedTuple):
    """One way to load a checkpoint into a network.

    Attributes:
        prefix: What the checkpoint's keys begin with, such as "state_dict.model.".
        keys: For each key as the network would have it, the checkpoint's key. Some may not be the network's.
    """

    prefix: str
    keys: dict[str, str]

    @property
    def name(self) -> str:
        """What messages call it, and what the user selects it by."""
        return self.prefix.removesuffix(".")

    @property
    def is_averaged(self) -> bool:
        """Whether its name says that it is a moving average of other weights."""
        return bool(_AVERAGED.search(self.prefix))


def find_matches(checkpoint: Mapping[str, Tensor], network: Mapping[str, Tensor]) -> list[Match]:
    """Return the match that fits the most tensors, and then any with other values that fit half of the network."""
    source_keys, target_keys = _plain_keys(checkpoint), _plain_keys(network)
    by_suffix = defaultdict(list)
    for key, original in source_keys.items():
        for prefix in _prefixes(key):
            by_suffix[key.removeprefix(prefix), checkpoint[original].shape].append(prefix)

    # The network may have a prefix too, if the checkpoint holds only its backbone or the model that it wraps.
    sizes = Counter(prefix for key in target_keys for prefix in _prefixes(key))
    fits = Counter({("", ""): 0})
    for key, original in target_keys.items():
        for target_prefix in _prefixes(key):
            if 2 * sizes[target_prefix] >= len(network):
                prefixes = by_suffix[key.removeprefix(target_prefix), network[original].shape]
                fits.update((prefix, target_prefix) for prefix in prefixes)

    matches: list[Match] = []
    for prefix, target_prefix in sorted(fits, key=lambda pair: (-fits[pair], len(pair[1]), len(pair[0]))):
        if matches and 2 * fits[prefix, target_prefix] < len(network):
            break
        renamed = {
            target_prefix + key.removeprefix(prefix): original
            for key, original in source_keys.items()
            if key.startswith(prefix)
        }
        match = Match(prefix, {target_keys.get(key, key): original for key, original in renamed.items()})
        if all(_is_rival(match, earlier, checkpoint, network) for earlier in matches):
            matches.append(match)
    return matches


def _plain_keys(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """Map each key, as it would be with no nesting, wrappers or dual norms, to the key as it is."""
    keys = {_WRAPPERS.sub("", key.replace(NESTING, ".")): key for key in tensors}
    plain_keys = {}
    for key, original in keys.items():
        *layer, branch, name = key.split(".") if "." in key else ("", key)
        is_dual_norm = all(".".join([*layer, part, "running_mean"]) in keys for part in ("main", "aux"))
        if not is_dual_norm or branch not in ("main", "aux"):
            plain_keys[key] = original
        elif branch == "main":
            plain_keys[".".join([*layer, name])] = original
    return plain_keys


def _prefixes(key: str) -> Iterator[str]:
    """For "a.b.weight", yield "", "a." and "a.b."."""
    yield ""
    yield from (key[: dot.end()] for dot in re.finditer(r"\.", key))


def _is_rival(match: Match, better: Match, checkpoint: Mapping[str, Tensor], network: Mapping[str, Tensor]) -> bool:
    """Return whether a match has other values than a better one, and takes them from tensors that it leaves unused."""
    used = {better.keys[key] for key in network if key in better.keys}
    shared = [key for key in network if key in better.keys and key in match.keys and match.keys[key] not in used]
    return not all(torch.equal(checkpoint[match.keys[key]], checkpoint[better.keys[key]]) for key in shared)
