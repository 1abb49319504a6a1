"""From a rule's id, or an error as people paste it, to its causes."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from doctor import registry
from doctor.errors import unknown_name
from doctor.results import Cause

_RULE_ID = re.compile(r"[A-Za-z]{2,6}\d{3}")
_MOST_CHARACTERS = 20_000
_DISCOUNT = 3
# Lines that healthy runs print too, and that get pasted with an error.
_ROUTINE = re.compile(
    r"^.*(?:Could not load dynamic library 'lib(?:cu|nv)|Ignore above cudart|failed call to cuInit"
    r"|Unable to register cu\w+ factory|Created TensorFlow Lite \w* ?delegate).*\n",
    re.MULTILINE,
)
# Guesses fill the list up to this length.
_ENOUGH_CAUSES = 3
# About two words that few causes share. With less in common, a guess would be noise.
_LEAST_LIKENESS = 7.0


def is_rule_id(text: str) -> bool:
    return bool(_RULE_ID.fullmatch(text.strip()))


def causes_of(text: str, confirmed: Sequence[str] = ()) -> list[Cause]:
    """Likeliest first: those that the model's own findings confirm, then by how much of the message they match."""
    rules = registry.rules()
    if is_rule_id(text):
        if (id := text.strip().upper()) not in rules:
            raise unknown_name("rule", id, rules)
        return [Cause(id, rules[id].doc, id in confirmed)]
    message, patterns = _flattened(text), _patterns()
    scores = {id: _score(patterns[id], message) for id in rules}
    known = sorted((id for id in rules if scores[id]), key=lambda id: (id not in confirmed, -scores[id]))
    guesses = [id for id in _guesses(message, patterns, by_words=not known) if id not in known]
    guesses.sort(key=lambda id: id not in confirmed)
    chosen = [*known, *guesses][: max(len(known), _ENOUGH_CAUSES)]
    return [Cause(id, rules[id].doc, id in confirmed, is_guess=id not in known) for id in chosen]


def _flattened(text: str) -> str:
    """OpenCV starts continuation lines with `>`, Python prints line breaks as `\\n`, and web pages curl quotes."""
    text = re.sub(r"\x1b\[[\d;]*m", "", text[-_MOST_CHARACTERS:])
    text = _ROUTINE.sub("", text)
    text = re.sub(r"\\'|[\u2018\u2019]", "'", text)
    return " ".join(re.sub(r"(^|\n|\\n)\s*>?", " ", text).split())


def _patterns() -> dict[str, list[str]]:
    patterns = {id: list(rule.messages) for id, rule in registry.rules().items()}
    for wording in registry.wordings():
        patterns[wording.rule] += wording.messages
    return patterns


def _occurs(pattern: str, message: str) -> bool:
    return bool(re.search(pattern, message, re.IGNORECASE))


def _score(patterns: Sequence[str], message: str) -> float:
    """The most telling match decides. Further ones often match the same words again, so they add little."""
    weights = sorted((_weight(pattern) for pattern in patterns if _occurs(pattern, message)), reverse=True)
    return sum(weight / _DISCOUNT**place for place, weight in enumerate(weights))


def _weight(pattern: str) -> int:
    """A longer text narrows the cause further, and so does each further part. Alternatives count as one word."""
    text = re.sub(r"\([^()]*\|[^()]*\)", "one word", pattern)
    return 20 + min(len(text), 40) + 20 * (".*" in pattern)


def _guesses(message: str, patterns: Mapping[str, Sequence[str]], by_words: bool) -> list[str]:
    """The causes of the area that the message is from, and with `by_words` any that share its rarer words."""
    in_area = {wording.rule for wording in registry.wordings() if wording.clue and _occurs(wording.clue, message)}
    vocabularies = {id: _words(" ".join([rule.doc, *patterns[id]])) for id, rule in registry.rules().items()}
    counts = Counter(word for vocabulary in vocabularies.values() for word in vocabulary)
    said = _words(message)
    likeness = {
        id: sum(math.log(len(vocabularies) / counts[word]) for word in said & vocabulary)
        for id, vocabulary in vocabularies.items()
    }
    near = [id for id in likeness if id in in_area or (by_words and likeness[id] >= _LEAST_LIKENESS)]
    return sorted(near, key=lambda id: (id not in in_area, -likeness[id]))


def _words(text: str) -> set[str]:
    return {word.removesuffix("s") for word in re.findall(r"[a-z][a-z0-9]{3,}", re.sub(r"\\\w", " ", text).lower())}
