from collections.abc import Iterator

from doctor.formats.layered.network import LayeredSource
from doctor.formats.source import Source
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule("CV030", severity="warning", fixers=[])
def ignored_settings(source: Source, target: Target) -> Iterator[Problem]:
    """OpenCV 4 ignores a setting of this Caffe or Darknet model.

    It loads the model without a word, and gives other numbers than Caffe or Darknet does. Examples are `k` in LRN,
    `concat_dim`, and `dilation` in a Darknet convolution.

    `fix` follows OpenCV 4.14, so that a program keeps the results that it has today, and lists these layers.
    """
    if isinstance(source, LayeredSource):
        for layer, what in source.ignored:
            yield Problem(f"OpenCV ignores {what}, and so does a converted model", layer)
