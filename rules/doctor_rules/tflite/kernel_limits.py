from collections.abc import Iterator

from doctor.formats.tflite import TFLiteSource, port_of
from doctor.registry import Problem, rule
from doctor.targets import Target
from doctor_rules.repairs import LOWERINGS
from doctor_rules.tables import table_for


@rule(
    "LITE006",
    family="tflite",
    runtimes=["litert"],
    fixers=[LOWERINGS],
    messages=[r"only supports 1D-\dD input arrays", "Inputs and outputs not all float"],
)
def kernel_limits(source: TFLiteSource, target: Target) -> Iterator[Problem]:
    """A tensor's rank or type is beyond the kernel.

    Kernels stop at five or six axes, and few take float64. Some abort the process when they meet more.

    `fix` merges neighbouring axes, and casts.
    """
    table = table_for(target)
    for operator in source.operators():
        port = port_of("", operator.inputs[0]) if operator.inputs else None
        limits = table["limits"].get(operator.name)
        if port and limits and len(port.shape or ()) > limits["rank"]:
            yield Problem(f"`{operator.name}` takes at most {limits['rank']} axes", operator.label, table.note)
        elif port and limits and port.dtype in limits["refused_types"].split():
            yield Problem(f"`{operator.name}` does not take {port.dtype}", operator.label, table.note)
