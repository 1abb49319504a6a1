from collections.abc import Iterator

from doctor.formats.tflite import TFLiteSource, port_of
from doctor.registry import Problem, rule
from doctor.targets import Target
from doctor_rules.tables import table_for


@rule(
    "GPU002",
    family="tflite",
    runtimes=["litert-gpu"],
    fixers=["write-tflite"],
    messages=["Tensor dimensions must be less than 5", r"Tensor type\(INT64\) is not supported"],
)
def gpu_tensor(source: TFLiteSource, target: Target) -> Iterator[Problem]:
    """A tensor has more axes than the GPU accelerator takes, or 64-bit integers.

    Its tensors are pictures: a batch, a height, a width and channels. Every node that touches another kind stays on
    the CPU.

    `fix` merges neighbouring axes, and holds integers in 32 bits.
    """
    table = table_for(target)
    for operator in source.operators():
        ports = [port_of("", tensor) for tensor in (*operator.inputs[:1], *operator.outputs)]
        if any(len(port.shape or ()) > table["rank"] for port in ports):
            yield Problem(f"it has more than {table['rank']} axes", operator.label, table.note)
        elif any(port.dtype == "int64" for port in ports):
            yield Problem("it works on int64", operator.label, table.note)
