"""A list whose items an unrolled loop sets one by one becomes one Concat of those items."""

from doctor_fixers.onnx.build import Results, op, simplifier
from doctor_fixers.onnx.graph import Node
from doctor_fixers.onnx.shaping import part, require

# A tag, on a ScatterND that replaces one row.
SETS_ITEM = "sets item"


@simplifier("ScatterND")
def item_at_a_known_place(node: Node) -> Results:
    require(SETS_ITEM in node.tags and node[0].dims[1:] == node[2].dims[1:])
    [place], joined = node[1].ints, node[0].made_by("Concat")
    require(0 <= place < node[0].dims[0])
    pieces = []
    for piece in joined.operands if joined and joined.attr("axis") == 0 else [node[0]]:
        length = piece.dims[0]
        if 0 <= place < length:
            pieces += [part(piece, 0, 0, place), node[2], part(piece, 0, place + 1, length)]
        else:
            pieces.append(piece)
        place -= length
    return op.Concat(*pieces, axis=0)
