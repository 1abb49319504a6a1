"""From a rule's id, or an error as people paste it, to its causes."""

import re
from collections.abc import Sequence

from doctor import registry
from doctor.errors import unknown_name
from doctor.results import Cause

_RULE_ID = re.compile(r"[A-Za-z]{2,6}\d{3}")
_MOST_CHARACTERS = 20_000


def causes_of(text: str, confirmed: Sequence[str] = ()) -> list[Cause]:
    """Likeliest first: those that the model's own findings confirm, then by how much of the message they match."""
    rules = registry.rules()
    if _RULE_ID.fullmatch(id := text.strip().upper()):
        if id not in rules:
            raise unknown_name("rule", id, rules)
        return [Cause(id, rules[id].doc, id in confirmed)]
    # OpenCV starts continuation lines with `>`, and Python prints its line breaks as `\n`.
    flat = " ".join(re.sub(r"(^|\n|\\n)\s*>?", " ", text[-_MOST_CHARACTERS:]).replace("\\'", "'").split())
    scores = {
        id: sum(_weight(pattern) for pattern in rule.messages if re.search(pattern, flat, re.IGNORECASE))
        for id, rule in rules.items()
    }
    ranked = sorted((id for id, score in scores.items() if score), key=lambda id: (id not in confirmed, -scores[id]))
    return [Cause(id, rules[id].doc, id in confirmed) for id in ranked]


def _weight(pattern: str) -> int:
    """Each part of a pattern narrows the cause further, however long its list of alternatives is."""
    return 20 + min(len(re.sub(r"\([^()]*\|[^()]*\)", "", pattern)), 40) + 30 * (".*" in pattern or "|" in pattern)
