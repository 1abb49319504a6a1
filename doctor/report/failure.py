"""What a failed target's manifest tells the user to do next, for the terminal and the page alike."""

from collections.abc import Mapping, Sequence
from typing import Any

from doctor.report.text import command
from doctor.targets import can_be_named


def next_steps(manifest: Mapping[str, Any], words: Sequence[str] = ()) -> list[tuple[str, str]]:
    """Each is a command or a sentence, with a remark on it. `words` are the user's command, without its targets."""
    failure, steps = manifest["failure"], []
    if retry := failure.get("retry"):
        options = retry["options"]
        target = ["--target", manifest["target"]] if can_be_named(manifest["target"]) else []
        line = command(*_without(words, options[0]), *options, *target)
        steps.append((line, f"This {retry['effect']}. It was tried, and gives `{retry['status']}`."))
    if later := failure.get("later_release"):
        steps.append((command(*words, "--target", later), f"The model ran correctly in {later} as it is."))
    if advice := failure.get("advice"):
        steps.append((advice, ""))
    return steps


def _without(words: Sequence[str], option: str) -> list[str]:
    dropped = {place + offset for place, word in enumerate(words) if word == option for offset in (0, 1)}
    return [word for place, word in enumerate(words) if place not in dropped]
