"""Loads a Keras model from its files: pairs an architecture with weights, builds it and fills it."""

import math
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tfgraft.errors import Choice, LimitError, ModelError, RequestError, quoted, some
from tfgraft.plan import KerasWeights
from tfgraft.request.job import Job
from tfgraft.sources.archive import unpack
from tfgraft.sources.keras import files, listed_weights, tree_weights
from tfgraft.sources.keras.build import Built, build_model, keras_errors
from tfgraft.sources.keras.files import Architecture
from tfgraft.sources.keras.storage import (
    MAX_COMPRESSION,
    MisfitError,
    require_inner_links,
    require_stored,
    serialised_objects,
    stored_weights,
)
from tfgraft.sources.keras.trace import NoInputsError
from tfgraft.sources.keras.writer import Writer

_WEIGHTS = "model.weights.h5"
_IF_OWN = "If that layer is your own, give the code that it was saved with to --import."
_Pair = tuple[Architecture, Path]


@dataclass
class Loaded:
    built: Built
    version: str
    weights: KerasWeights
    format: str = "Keras HDF5 file"
    chosen: dict[str, str] = field(default_factory=dict)


def load_keras(path: Path, job: Job) -> Loaded:
    """`--checkpoint` names weights to use in place of the model's own."""
    named = job.recipe.checkpoint
    if named and not files.is_hdf5(named):
        raise RequestError(f"--checkpoint: {named} is no HDF5 file. Give the file that save_weights wrote.")
    if files.is_hdf5(path):
        if architecture := files.hdf5_architecture(path):
            return _load(architecture, named or path, job)
        pairs = [(x, named or path) for x in files.architectures_in(path.parent)]
        return _load_pair(path, pairs, job)
    if path.is_file() and (architecture := files.json_architecture(path)):
        return _load_pair(
            path, [(architecture, x) for x in ([named] if named else files.weights_for(path))], job
        )
    if path.is_dir() and not files.is_unzipped(path):
        weights = [named] if named else files.hdf5_files_in(path)
        return _load_pair(path, [(x, y) for x in files.architectures_in(path) for y in weights], job)
    return replace(_load_archive(path, job), format="Keras file")


def _load_archive(path: Path, job: Job) -> Loaded:
    folder = path
    if path.is_file():
        folder = Path(job.stack.enter_context(tempfile.TemporaryDirectory(prefix="tfgraft-")))
        unpack(path, folder)
        require_stored(path, sum(part.stat().st_size for part in folder.rglob("*")) / MAX_COMPRESSION)
    elif not job.recipe.trust_code:
        require_inner_links(folder)
    metadata, config = (
        files.parse_json(path, (folder / f"{x}.json").read_bytes()) for x in ("metadata", "config")
    )
    if not (weights := job.recipe.checkpoint or folder / _WEIGHTS).is_file():
        raise ModelError(
            f"{path} holds no {_WEIGHTS}. Save the model whole with model.save, without shards, or name its "
            "weights with --checkpoint."
        )
    if not isinstance(config, dict) or not isinstance(metadata, dict) or "keras_version" not in metadata:
        raise ModelError(
            f"{path} has a config.json and a metadata.json that are not Keras's. Give a Keras file."
        )
    architecture = Architecture(path, config, str(metadata["keras_version"]))
    return _load(architecture, weights, job, folder / "assets")


def _load(architecture: Architecture, weights: Path, job: Job, assets: Path | None = None) -> Loaded:
    shown = architecture.path if assets and not job.recipe.checkpoint else weights
    with files.open_hdf5(weights, shown) as file, keras_errors(architecture.path):
        stored = stored_weights(shown, file)
        listing = listed_weights.listing(file)
        said = {key: files.text_of(x) for key, x in (listing or file).attrs.items() if key != "model_config"}
        version = architecture.version or said.get("keras_version") or _generation(architecture)
        backend = listed_weights.backend_of(listing) if listing else None
        architecture = replace(architecture, version=version, backend=backend or architecture.backend)
        if "nb_layers" in said or Writer(version).release < (1,):
            raise ModelError(
                f"{shown} is from Keras 0, which is not read. Load it in Keras 1, and save it again."
            )
        try:
            built = build_model(architecture, stored, job)
        except NoInputsError as error:
            raise RequestError(*error.args, choices=_likely_inputs(architecture, listing)) from error
        try:
            rearranged = (
                listed_weights.fill(built, listing) if listing else tree_weights.fill(built, file, assets)
            )
        except MisfitError as error:
            raise MisfitError(
                f"The weights in {shown} do not fit the architecture in {architecture.path}: {error}",
                _IF_OWN
                if shown == architecture.path
                else "Name the weights that belong to it with --checkpoint.",
            ) from error
    return Loaded(built, version, KerasWeights(weights, rearranged, frozenset(built.dropped)))


def _generation(architecture: Architecture) -> str:
    """Keras 3 leaves its version out of a JSON file, as did the first releases of Keras 1."""
    if "module" in architecture.config:
        return "3"
    return "1" if any("init" in x for x in _configs(architecture)) else "2"


def _configs(architecture: Architecture) -> list[dict[str, Any]]:
    items = serialised_objects(architecture.path, architecture.config)
    return [item["config"] for item in items if isinstance(item.get("config"), dict)]


def _likely_inputs(architecture: Architecture, listing: Any) -> list[Choice]:
    """A Sequential that was never told its input's shape still shows its size, if a Dense layer reads it."""
    layers = architecture.config["config"].get("layers", ()) if listing else ()
    kinds = [layer["class_name"] for layer in layers if layer["class_name"] != "Dropout"]
    if kinds[:1] != ["Dense"] and kinds[:2] != ["Flatten", "Dense"]:
        return []
    size = listed_weights.first_shape(listing)[0]
    side = math.isqrt(size)
    shapes = [f"{side},{side}"] * (kinds[0] == "Flatten" and side**2 == size) + [str(size)]
    return [Choice(("--input", f"input[batch,{shape}]")) for shape in shapes]


def _load_pair(given: Path, pairs: list[_Pair], job: Job) -> Loaded:
    """The pair that fits, among those with the best evidence of belonging together."""
    if not pairs and files.is_hdf5(given):
        with files.open_hdf5(given) as file:
            if not (listed_weights.listing(file) or "vars" in file or "nb_layers" in file.attrs):
                raise ModelError(
                    f"{given} is an HDF5 file, but not from Keras. Give the file that model.save wrote."
                )
        raise ModelError(
            f"{given} holds weights only, and no architecture lies beside it. Give the JSON file of "
            f"model.to_json, or a whole model, with {quoted('--checkpoint', given)}; or build the model in Python, "
            "call load_weights, and pass it to tfgraft.convert."
        )
    if not pairs:
        raise ModelError(
            f"{given} is a Keras architecture, and no HDF5 file of weights lies beside it. Name one with --checkpoint."
        )
    errors: list[ModelError] = []
    ranks: defaultdict[tuple[bool, bool], list[_Pair]] = defaultdict(list)
    for pair in pairs:
        ranks[_doubts(*pair)].append(pair)
    for doubts in sorted(ranks):
        fitting = list(_fitting(ranks[doubts], job, errors))
        if fitting:
            break
    else:
        raise errors[0]
    (architecture, weights), loaded = fitting[0]
    if len(options := {path: other.path for (other, path), _ in fitting}) > 1:
        ranked = sorted(options, key=_merit, reverse=True)
        choices = [Choice(("--checkpoint", str(path)), f"for {options[path].name}") for path in ranked]
        raise RequestError(f"Several files of weights fit {given}. Which is meant?", choices=choices)
    if any(other.config != architecture.config for (other, _), _ in fitting):
        raise RequestError(
            f"Several architectures fit {weights}: {some([str(x.path) for (x, _), _ in fitting])}. "
            f"Give one as the model, with {quoted('--checkpoint', weights)}."
        )
    loaded.format = "Keras architecture and weights"
    loaded.chosen = {"graph": str(architecture.path), "checkpoint": str(weights)}
    return loaded


def _fitting(pairs: list[_Pair], job: Job, errors: list[ModelError]) -> Iterator[tuple[_Pair, Loaded]]:
    """Files with the same shapes fit alike, so only the first is loaded. They then make a question."""
    tried: dict[Any, Loaded] = {}
    for architecture, weights in pairs:
        try:
            with files.open_hdf5(weights) as file:
                key = architecture.path, stored_weights(weights, file), tuple(file)
            if key not in tried:
                tried[key] = _load(architecture, weights, job)
            yield (architecture, weights), tried[key]
        except MisfitError as error:
            errors.append(error)
        except LimitError as error:
            errors.append(MisfitError(f"The weights in {weights} do not fit {architecture.path}: {error}"))
        except ModelError as error:
            if files.share_a_name(architecture.path, weights) or len(pairs) == 1:
                raise  # a pair that may well be the one meant must not lose to another
            errors.insert(0, error)


def _doubts(architecture: Architecture, weights: Path) -> tuple[bool, bool]:
    """Whether the files' names differ, and whether their layers' names do."""
    layers, stored = {str(x.get("name")) for x in _configs(architecture)}, []
    with suppress(ModelError), files.open_hdf5(weights) as file:
        stored = listed_weights.names(listed_weights.listing(file) or file, "layer_names")
    return not files.share_a_name(architecture.path, weights), not layers.issuperset(stored)


def _merit(weights: Path) -> tuple[bool, list[int]]:
    """What its author called the best, then the last epoch."""
    name = weights.stem.lower()
    return "best" in name or "final" in name, [int(number) for number in re.findall(r"\d+", name)]
