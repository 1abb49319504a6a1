from collections.abc import Iterator

from doctor.formats.onnx import label
from doctor.formats.onnx_view import OnnxView
from doctor.registry import Problem, rule
from doctor.targets import Target, known_releases
from doctor_rules.opencv.data_dependent_size import SELECTING
from doctor_rules.repairs import LOWERINGS, has_lowering
from doctor_rules.tables import read_table, table_for
from doctor_rules.tables.forms import judge, traits_of

_VERBS = {
    "refused": "is refused",
    "wrong numbers": "gives wrong numbers",
    "crash": "crashes the runtime",
    "timeout": "hangs",
}


@rule(
    "CV005",
    family="onnx",
    runtimes=["opencv"],
    predicts_wrong_numbers=True,
    fixers=[LOWERINGS, "write-onnx"],
    messages=[
        "Can't create layer",
        "parse error",
        "not found in const blobs",
        r"constBlobs\.find",
        r"splits > 0 && inpShape",
        r"node_proto\.input_size\(\) == 1",
        "Unsupported ReduceSum operation",
        r"blob_0\.size == blob_1\.size",
        "computeShapeByReshapeMask",
        r"start <= \(int\)shape\.size",
        "DynamicQuantizeLinear",
        "Unsupported data type",
        "data type is not supported",
    ],
)
def unsupported_onnx_form(view: OnnxView, target: Target) -> Iterator[Problem]:
    """This OpenCV fails on this ONNX operator, or on this form of it.

    Support depends on the release, the rank, the type, the attributes and which operands are constant. Broadcasts in a
    YOLO head, parameters that moved from attributes to inputs, and quantised operators are the usual cases. OpenCV's
    own message often names a later, innocent node.

    `fix` asks the runtime about each kind of node in the model, and rewrites those that fail in simpler operators.
    """
    table, constants, verdicts = table_for(target), view.constants_and_sizes, dict[tuple[str, ...], Problem | None]()
    for node in view.nodes:
        # The importer computes these once, by other code.
        if node.output and node.output[0] in constants:
            continue
        key = (node.op_type, *traits_of(node, view, constants))
        if key not in verdicts:
            verdicts[key] = _problem(table["onnx"], key[0], list(key[1:]), table.note, target)
        if problem := verdicts[key]:
            is_sure = has_lowering(node) and node.op_type not in SELECTING
            yield Problem(problem.message, label(node), problem.note, repairable=is_sure or None)


def _problem(
    operators: dict[str, dict[str, str]], op: str, traits: list[str], note: str, target: Target
) -> Problem | None:
    if not (failure := judge(operators.get(op, {}), traits)):
        return None
    later = [release for release in known_releases()["opencv"] if tuple(map(int, release.split("."))) > target.version]
    working = next(
        (release for release in later if not judge(read_table(f"opencv@{release}")["onnx"].get(op, {}), traits)), None
    )
    notes = [f"OpenCV {working} takes it" if working else "", note]
    return Problem(
        f"`{op}`{f' with {failure[1]}' if failure[1] else ''} {_VERBS[failure[0]]}", note="; ".join(filter(None, notes))
    )
