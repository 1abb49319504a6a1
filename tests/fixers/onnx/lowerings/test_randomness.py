import numpy as np

from fixtures.onnx_models import build, normal


def test_a_draw_from_classes_keeps_its_odds(saved, fixed, run_script):
    path = saved(build("(float[1,3] x) => (int32[1,4000] y) { y = Multinomial<sample_size=4000>(x) }"))
    [drawn] = run_script(fixed(path, "litert", "unverified"), np.log(np.float32([[0.1, 0.2, 0.7]])))
    np.testing.assert_allclose(np.bincount(drawn.ravel()) / 4000, [0.1, 0.2, 0.7], atol=0.04)


def test_without_random_numbers_the_mean_is_used_and_that_is_said(saved, fixed, run_script):
    path = saved(build("(float[1,4] x) => (y) { n = RandomNormalLike<mean=2.0>(x) y = Add(x, n) }"))
    result = fixed(path, "opencv@4.6", "unverified")
    assert any("no longer samples" in limit for limit in result.manifest["limits"])
    np.testing.assert_allclose(run_script(result, normal(1, 4))[0], normal(1, 4) + 2)
