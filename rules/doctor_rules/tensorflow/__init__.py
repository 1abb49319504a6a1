"""Rules for TensorFlow graphs."""

from doctor.results import Severity
from doctor.targets import Target


def severity_for(target: Target) -> Severity:
    """An error where the runtime reads the graph itself. Elsewhere the conversion, which is needed anyway, mends it."""
    return "error" if "graphdef" in target.formats else "warning"
