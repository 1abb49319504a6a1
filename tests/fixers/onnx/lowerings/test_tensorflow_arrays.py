import numpy as np

from fixtures.lowering_checks import EDGES, MASKED, check, each_lowering
from fixtures.onnx_models import normal
from fixtures.tensorflow_cases import tensorflow_case

IDS = np.int32([0, 2, -1, 2, 0, 0, 2, 2, 0, -1, 0, 2])
SORTED, RANGE = np.float32([[-1, 0, 0, 0.5, 100]] * 2), [np.float32([-0.2, 0.1, -1]), np.float32([0.8, 1, 1])]
CASES = [
    # Segment 1 is empty, and negative ids are dropped.
    *(
        tensorflow_case(f"UnsortedSegment{kind}", x, IDS, np.int32(3), fed=2)
        for kind in ("Max", "Min", "Prod", "Sum")
        for x in (EDGES.T, IDS - 1)
    ),
    tensorflow_case("Bincount", IDS + 1, np.int32(3), np.float32([])),
    tensorflow_case("DenseBincount", IDS.reshape(2, 6) + 1, np.int32(3), np.int32([]), binary_output=True),
    tensorflow_case("MatrixSetDiagV3", MASKED.reshape(3, 2, 2), -MASKED[0].reshape(3, 2), np.int32(0), fed=2),
    tensorflow_case("ReverseV2", MASKED, np.int32([-1])),
    tensorflow_case("Bucketize", EDGES, boundaries=[-1.0, 0.0, 0.5, 100.0]),
    *(tensorflow_case(name, SORTED, x, fed=2) for name in ("UpperBound", "LowerBound") for x in (EDGES, MASKED)),
    tensorflow_case("Cross", EDGES.reshape(8, 3), normal(8, 3), fed=2),
    tensorflow_case("ShapeN", (EDGES, IDS * np.float32(1)), fed=2),
    tensorflow_case("Rank", EDGES),
    tensorflow_case("BroadcastArgs", np.int32([3, 1, 0]), np.int32([4, 1]), fed=2),
    *(tensorflow_case("LinSpace", np.float32(-100), np.float32(2), np.int32(count), atol=1e-5) for count in (1, 5)),
    tensorflow_case("L2Loss", EDGES),
    tensorflow_case("EuclideanNorm", EDGES, np.int32([0]), keep_dims=True),
    tensorflow_case("FakeQuantWithMinMaxVarsPerChannel", EDGES.reshape(8, 3), *RANGE, num_bits=4),
    tensorflow_case("FakeQuantWithMinMaxArgs", EDGES, min=-1.1, max=3.0, narrow_range=True),
    *(
        tensorflow_case("CumulativeLogsumexp", x, np.int32(1), reverse=back)
        for back in (False, True)
        for x in (EDGES, MASKED)
    ),
    *(
        tensorflow_case("InTopKV2", EDGES.round(), np.int32(targets), np.int32(2), fed=2)
        for targets in ([10, 3], [-1, 12])
    ),
    *(tensorflow_case("NthElement", MASKED, np.int32(2), reverse=back) for back in (False, True)),
    tensorflow_case("HistogramFixedWidth", EDGES.round(4), np.float32([-1, 3]), np.int32(4)),
    tensorflow_case("HistogramFixedWidth", EDGES, np.float32([-1, 3]), np.int32(4), beyond="edge"),
    tensorflow_case("UnravelIndex", np.int32([0, 5, 23]), np.int32([2, 3, 4])),
    tensorflow_case(
        "SparseTensorDenseMatMul",
        np.int64([[0, 1], [2, 0], [0, 0]]),
        np.float32([2, 0, -1]),
        np.int64([3, 2]),
        EDGES,
        fed=2,
    ),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
