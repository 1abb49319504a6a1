import base64
import json
import marshal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from doctor.formats.keras.lambdas import formula_of, function_name
from doctor.formats.keras.marshalled import NotUnderstood
from fixtures.make_bytecode import BYTECODE, SAMPLES

STORED = json.loads(BYTECODE.read_text())


def text_of(code, defaults=None, closure=None, **settings):
    try:
        return formula_of({"function": [code, defaults, closure], **settings}).text
    except NotUnderstood:
        return None


def dumped(function):
    return base64.b64encode(marshal.dumps(function.__code__)).decode()


@pytest.mark.parametrize("python", STORED)
def test_each_pythons_bytecode_gives_the_same_formulas(python):
    assert list(map(text_of, STORED[python])) == list(SAMPLES.values())


def test_bytes_stored_as_characters_before_keras_2_1():
    assert text_of(base64.b64decode(STORED["3.6"][0]).decode("latin-1")) == "x / 127.5 - 1.0"


def test_defaults_arguments_and_closures_are_built_in():
    shift = 3
    code = dumped(lambda x, scale, power=2: (x * scale) ** power + shift)
    assert text_of(code, [2], [-3], arguments={"scale": 0.5}) == "(x * 0.5) ** 2 + -3"
    assert text_of(code, [2], [-3]) is None


def test_names_that_only_the_user_has_are_listed():
    stored = {"function": [STORED["3.9"][4], None, None]}
    assert formula_of(stored).unknown == ("SCALE",) and function_name(stored) is None
    assert function_name({"function": [STORED["3.9"][5], None, None]}) == "f"


@settings(max_examples=300, deadline=None)
@given(st.sampled_from([code for codes in STORED.values() for code in codes]), st.integers(0, 120), st.integers(0, 255))
def test_damaged_bytecode_is_refused_or_stays_a_formula(code, place, byte):
    content = bytearray(base64.b64decode(code))
    content[place % len(content)] = byte
    text = text_of(base64.b64encode(content).decode())
    assert text is None or not any(word in text for word in ("__class__", "read_file"))
