"""Reads frozen graphs, text graphs, checkpoints and SavedModels, without TensorFlow."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from doctor import limits, registry
from doctor.errors import UnreadableModel, UsageError, unknown_name
from doctor.formats.builtin import names_checkpoint
from doctor.formats.graphdef.calls import with_calls_opened
from doctor.formats.graphdef.graph import node_of
from doctor.formats.graphdef.signatures import rank_signatures
from doctor.formats.graphdef.view import GraphView
from doctor.formats.sniff import mapped, sniff
from doctor.formats.source import Link, Source
from doctor.formats.tensorflow_protos import GraphDef, MetaGraphDef, SavedModel
from doctor.hints import Hints
from doctor.results import Summary

_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")


@dataclass
class TensorFlowSource(Source):
    """`checkpoint` is the prefix of the variables' files. `signature` maps names to a SavedModel's tensors."""

    family: ClassVar[str] = "tensorflow"
    graph: Any
    config: Any = None
    checkpoint: Path | None = None
    signature: Any = None
    versions: dict[str, str] = field(default_factory=dict)
    signature_guess: str | None = None

    def view(self, hints: Hints) -> GraphView:
        return GraphView(self.graph, hints, self.signature, self.config, is_frozen=self.checkpoint is None)

    def links(self) -> list[Link]:
        return [Link(node.name, node.op, list(map(node_of, node.input)), node.input) for node in self.graph.node]

    def summary(self, hints: Hints) -> Summary:
        view = self.view(hints)
        operators = Counter(node.op for node in view.live_with_functions)
        versions = {"GraphDef": str(self.graph.versions.producer), **self.versions}
        others = tuple(name for name in view.ranked_outputs if name not in view.outputs.values())[:8]
        return Summary(
            self.format,
            self.size,
            tuple(view.input_ports),
            tuple(view.output_ports),
            dict(operators.most_common()),
            versions,
            () if self.signature else others,
        )


def read_tensorflow(path: Path, hints: Hints) -> TensorFlowSource:
    kind = "checkpoint-file" if path.is_dir() or names_checkpoint(path) else sniff(path)
    if path.is_dir() and (found := next((path / name for name in _SAVED_MODEL_FILES if (path / name).is_file()), None)):
        path, kind = found, sniff(found)
        if not kind.startswith(("saved-model", "graphdef")):
            raise UnreadableModel(f"{path} is no SavedModel", "FILE007")
    if kind.startswith("saved-model"):
        source = _read_saved_model(path, kind, hints)
    elif kind in ("checkpoint-file", "meta-graph"):
        source = _read_checkpoint(path, kind)
    else:
        source = TensorFlowSource(path, kind, [path], _parse(path, GraphDef, kind))
    if hints.config and source.format == "graphdef":
        if sniff(config := Path(hints.config)) != "graphdef-text":
            raise UnreadableModel(f"{config} is not a text graph", "CV003")
        source.config = _parse(config, GraphDef, "graphdef-text")
        source.files.append(config)
    nodes = source.graph.node
    if not nodes or not all(node.name and node.op for node in nodes):
        raise UnreadableModel(f"{path} is not an ONNX, TensorFlow, Keras or TFLite model", "FILE006")
    if len(nodes) > limits.MAX_NODES:
        raise UnreadableModel(f"{path} has more than the limit of {limits.MAX_NODES:,} nodes")
    return source


def _parse(path: Path, message: Any, kind: str) -> Any:
    try:
        if not kind.endswith("text"):
            return message.FromString(memoryview(mapped(path)))
        if path.stat().st_size > limits.MAX_TEXT_GRAPH_BYTES:
            raise UnreadableModel(
                f"{path} is past the limit of {limits.MAX_TEXT_GRAPH_BYTES >> 20} MiB for a text graph"
            )
        return text_format.Merge(path.read_text(encoding="utf-8-sig"), message())
    except (DecodeError, text_format.ParseError, UnicodeDecodeError, RecursionError) as error:
        raise UnreadableModel(f"{path} is a damaged or truncated TensorFlow graph: {str(error)[:200]}") from error


def _checkpoint_files(prefix: Path) -> list[Path]:
    """The index and every shard; or the files of the oldest format."""
    shards = sorted(file for file in prefix.parent.iterdir() if file.name.startswith(f"{prefix.name}.data-"))
    if (index := Path(f"{prefix}.index")).is_file():
        total = re.search(r"-of-(\d+)$", shards[0].name) if shards else None
        if not total or len(shards) < int(total[1]):
            raise UnreadableModel(f"the checkpoint {prefix} lacks a `.data-*` file, which holds its weights", "FILE004")
        return [index, *shards]
    return [prefix] if prefix.is_file() else _old_shards(prefix)


def _old_shards(prefix: Path) -> list[Path]:
    pattern = re.compile(re.escape(prefix.name) + r"-\d{5}-of-\d{5}")
    return sorted(file for file in prefix.parent.iterdir() if pattern.fullmatch(file.name))


def _checkpoint_prefix(path: Path) -> Path:
    folder = path if path.is_dir() else path.parent
    state = folder / "checkpoint" if path.is_dir() else path
    if state.is_file() and (named := re.match(rb'model_checkpoint_path: *"(.*)"', mapped(state)[:4096])):
        # The stored path is the trainer's; only its last part means anything here.
        prefix = folder / re.split(r"[\\/]", named[1].decode(errors="replace"))[-1].partition("-?????")[0]
        if Path(f"{prefix}.index").is_file() or prefix.is_file() or _old_shards(prefix):
            return prefix
    if path.is_dir() or path.name == "checkpoint":
        indexes = sorted(folder.glob("*.index"))
        suffixes = {suffix for reader in registry.readers().values() for suffix in reader.suffixes}
        models = sorted(file.name for file in folder.iterdir() if file.suffix.lower() in suffixes)
        if models and not indexes and path.is_dir():
            raise UnreadableModel(f"{folder} is a folder; name one of its models: {', '.join(models[:5])}", "FILE010")
        if len(indexes) != 1:
            problem = (
                "several checkpoints; name one" if indexes else "no SavedModel and no checkpoint; name the model's file"
            )
            raise UnreadableModel(f"{folder} is a folder with {problem}", "FILE004")
        path = indexes[0]
    return path.with_name(
        re.sub(r"(\.(meta|index|data-\d+-of-\d+)|-\d{5}-of-\d{5})$", "", path.name, flags=re.IGNORECASE)
    )


def _read_checkpoint(path: Path, kind: str) -> TensorFlowSource:
    prefix = _checkpoint_prefix(path)
    meta_path = path if kind == "meta-graph" else Path(f"{prefix}.meta")
    if not meta_path.is_file():
        problem = f"{prefix} is a checkpoint with weights but no graph: {meta_path.name} is missing"
        raise UnreadableModel(f"{problem}, so the model's code is needed to export it", "FILE004")
    meta = _parse(meta_path, MetaGraphDef, "meta-graph")
    files = _checkpoint_files(prefix) if prefix != meta_path else []
    if files and files == _old_shards(prefix):
        # TensorFlow reads these through a pattern.
        prefix = Path(f"{prefix}-?????-of-?????")
    versions = {"TensorFlow": meta.meta_info_def.tensorflow_version}
    return TensorFlowSource(
        meta_path,
        "checkpoint",
        [meta_path, *files],
        meta.graph_def,
        checkpoint=prefix if files else None,
        versions=versions,
    )


def _read_saved_model(path: Path, kind: str, hints: Hints) -> TensorFlowSource:
    metas = {frozenset(meta.meta_info_def.tags): meta for meta in _parse(path, SavedModel, kind).meta_graphs}
    if not metas:
        raise UnreadableModel(f"{path} is a SavedModel with no graph", "FILE007")
    # TF Hub's first format keeps its inference graph under no tag at all.
    liked = (
        [frozenset(hints.tags)]
        if hints.tags
        else [frozenset({"serve"}), frozenset(), *(metas if len(metas) == 1 else ())]
    )
    if (meta := next((metas[tags] for tags in liked if tags in metas), None)) is None:
        raise UsageError(
            f"choose one of the SavedModel's graphs with --tag: {'; '.join(','.join(sorted(tags)) for tags in metas)}"
        )
    signatures = {
        key: signature for key, signature in meta.signature_def.items() if not key.startswith("__saved_model")
    }
    if hints.signature and hints.signature not in signatures:
        raise unknown_name("signature", hints.signature, signatures)
    keys = [hints.signature] if hints.signature else rank_signatures(meta.graph_def, signatures)
    signature = signatures[keys[0]] if keys else None
    if not signatures and meta.HasField("object_graph_def"):
        raise UnreadableModel(
            f"{path.parent} is a SavedModel with no signature; save it again with `signatures=`", "FILE007"
        )
    prefix = path.parent / "variables" / "variables"
    files = _checkpoint_files(prefix) if prefix.parent.is_dir() else []
    versions = {"TensorFlow": meta.meta_info_def.tensorflow_version}
    folder = path.parent if path.name in _SAVED_MODEL_FILES and path.parent.name else path
    guess = None
    if len(keys) > 1:
        others = ", ".join(f"`{key}`" for key in keys[1:])
        guess = f"the signature is `{keys[0]}`; runners-up: {others}; choose with --signature"
    checkpoint, graph = prefix if files else None, meta.graph_def
    if signature and (asked := {*hints.inputs, *hints.outputs, *hints.pins} - {*signature.inputs, *signature.outputs}):
        try:
            graph = with_calls_opened(meta, asked, (info.name for info in signature.outputs.values()))
        except (KeyError, ValueError) as error:
            raise UnreadableModel(f"{path} has a damaged function: {error}") from error
    return TensorFlowSource(folder, "saved-model", [path, *files], graph, None, checkpoint, signature, versions, guess)
