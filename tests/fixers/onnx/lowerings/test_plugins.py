import numpy as np

from fixtures.lowering_checks import case, check, each_lowering
from fixtures.onnx_models import build, normal

PICTURE, TABLE = normal(1, 2, 4, 4), normal(6, 3)
DEFORMED = {"x": PICTURE, "x2": normal(1, 8, 3, 3), "x3": normal(1, 4, 3, 3), "w": normal(3, 2, 2, 2), "b": normal(3)}
GRID = {"x": PICTURE, "x2": normal(1, 2, 2, 2)}
REGION = np.float32([[0.5, 0, 3, 2.5]])
# The second box nearly covers the first, and has the same class.
BOXES = np.float32([[[0, 0, 4, 4], [0, 0, 4, 3.9], [5, 5, 6, 6]]])
SCORES = np.float32([[[0.9, 0], [0.8, 0], [0, 0.7]]])
BAGS = {"w": TABLE, "x": np.int64([1, 5, 5, 0, 2]), "x2": np.int64([0, 2])}


def like(standard, **arrays):
    """No runtime here has the plug-ins, so each is held to the operator of ONNX that is defined alike."""
    return case(standard, **arrays).expected


CASES = [
    case(
        'y, b, n = org.pytorch.aten.ATen<operator="embedding_bag">(w, x, x2)',
        expected=[
            np.stack([TABLE[[1, 5]].sum(0), TABLE[[5, 0, 2]].sum(0)]),
            np.int64([0, 0, 1, 1, 1]),
            np.int64([2, 3]),
        ],
        **BAGS,
    ),
    case(
        "y = mmcv.MMCVModulatedDeformConv2d<stride=[1,1], padding=[0,0], dilation=[1,1], groups=1, deform_groups=1>(x, x2, x3, w, b)",
        expected=like("y = DeformConv(x, w, x2, b, x3)", **DEFORMED),
        **DEFORMED,
    ),
    case(
        "y = mmcv.grid_sampler<interpolation_mode=0, padding_mode=1, align_corners=1>(x, x2)",
        expected=like('y = GridSample<padding_mode="border", align_corners=1>(x, x2)', **GRID),
        **GRID,
    ),
    case(
        "y = mmcv.MMCVRoiAlign<output_height=2, output_width=2, spatial_scale=1.0, sampling_ratio=2, aligned=1>(x, x2)",
        x=PICTURE,
        x2=np.pad(REGION, [(0, 0), (1, 0)]),
        expected=like(
            "y = RoiAlign<output_height=2, output_width=2, sampling_ratio=2>(x, r, n)", x=PICTURE, r=REGION, n=[0]
        ),
    ),
    case(
        "n, b, s, c = TRT.EfficientNMS_TRT<max_output_boxes=3, score_threshold=0.25, iou_threshold=0.5>(x, x2)",
        x=BOXES,
        x2=SCORES,
        expected=[
            np.int32([[2]]),
            BOXES[:, [0, 2, 2]] * np.float32([[1], [1], [0]]),
            np.float32([[0.9, 0.7, 0]]),
            np.int32([[0, 1, 0]]),
        ],
    ),
    *(
        case(
            f'y = org.pytorch.aten.ATen<operator="embedding_bag", mode={mode}>(w, x, x2)',
            expected=[np.stack([join(TABLE[rows], axis=0) for rows in ([1, 5], [5, 0, 2])])],
            **BAGS,
        )
        for mode, join in enumerate((np.sum, np.mean, np.max))
    ),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)


def test_a_detector_that_ends_in_the_plug_in_is_fixed(saved, fixed, run_script):
    text = """(float[1,3,4] x, float[1,3,2] s) => (int32[1,1] n, float[1,3,4] b, float[1,3] p, int32[1,3] c) {
        n, b, p, c = TRT.EfficientNMS_TRT<max_output_boxes=3, score_threshold=0.25, iou_threshold=0.5>(x, s)
    }"""
    count, _, scores, _ = run_script(fixed(saved(build(text)), "ort"), BOXES, SCORES)
    assert count.item() == 2 and scores.tolist() == np.float32([[0.9, 0.7, 0]]).tolist()
