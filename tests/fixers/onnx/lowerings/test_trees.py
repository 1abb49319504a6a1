import numpy as np

from fixtures.lowering_checks import EDGES, case, check, each_lowering

TREE = """nodes_treeids=[0,0,0,0,0], nodes_nodeids=[0,1,2,3,4], nodes_featureids=[0,0,1,0,0],
    nodes_modes=["BRANCH_{}","LEAF","BRANCH_GT","LEAF","LEAF"], nodes_values=[0.5,0.0,-0.25,0.0,0.0],
    nodes_truenodeids=[1,0,3,0,0], nodes_falsenodeids=[2,0,4,0,0]"""
TARGETS = (
    "n_targets=1, target_treeids=[0,0,0], target_nodeids=[1,3,4], target_ids=[0,0,0], target_weights=[1.0,2.0,4.0]"
)
CLASSES = "classlabels_int64s=[5,9], class_treeids=[0,0,0], class_nodeids=[1,3,4], class_ids=[0,0,0], class_weights=[0.1,0.8,0.4]"
# Every pair of edge values, so each threshold is met exactly.
ROWS = np.stack(np.meshgrid(EDGES, EDGES), -1).reshape(-1, 2)
CASES = [
    *(
        case(f"y = ai.onnx.ml.TreeEnsembleRegressor<{TREE.format(mode)}, {TARGETS}>(x)", x=ROWS)
        for mode in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
    ),
    case(
        f"y = ai.onnx.ml.TreeEnsembleRegressor<{TREE.format('LEQ')}, {TARGETS}>(x)",
        x=np.float32([[np.nan, 0]]),
        beyond="NaN",
    ),
    case(f"y, p = ai.onnx.ml.TreeEnsembleClassifier<{TREE.format('LEQ')}, {CLASSES}>(x)", x=ROWS),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
