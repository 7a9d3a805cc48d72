"""What a release has pickled opens in every later one. Never change these bytes: add new ones."""

import pickle
from base64 import b64decode

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw

VALUES = np.array([[1, 2, 3]], np.int16)

ARRAY_1 = b64decode(
    "gASVuwAAAAAAAACMEmxhbmV3aXNlLmFwaS5hcnJheZSMCl91bnBpY2tsZWSUk5RLAYwWbnVtcHkuX2NvcmUubXVs"
    "dGlhcnJheZSMDF9yZWNvbnN0cnVjdJSTlIwFbnVtcHmUjAduZGFycmF5lJOUSwCFlEMBYpSHlFKUKEsBSwFLA4aU"
    "aAaMBWR0eXBllJOUjAJpMpSJiIeUUpQoSwOMATyUTk5OSv////9K/////0sAdJRiiUMGAQACAAMAlHSUYoaUUpQu"
)
BUFFER_1 = b64decode(
    "gASVvQAAAAAAAACMFGxhbmV3aXNlLmFwaS5idWZmZXJzlIwKX3VucGlja2xlZJSTlEsBjBZudW1weS5fY29yZS5t"
    "dWx0aWFycmF5lIwMX3JlY29uc3RydWN0lJOUjAVudW1weZSMB25kYXJyYXmUk5RLAIWUQwFilIeUUpQoSwFLAUsD"
    "hpRoBowFZHR5cGWUk5SMAmkylImIh5RSlChLA4wBPJROTk5K/////0r/////SwB0lGKJQwYBAAIAAwCUdJRihpRS"
    "lC4="
)
CPU_DEVICE = b64decode(
    "gASVNQAAAAAAAACMGmxhbmV3aXNlLnJ1bnRpbWUuZGlzY292ZXJ5lIwGZGV2aWNllJOUjAVjcHU6MJSFlFKULg=="
)


@pytest.mark.parametrize(
    ("stored", "kind"), [(ARRAY_1, lw.Array), (BUFFER_1, lw.Buffer)], ids=["array", "buffer"]
)
def test_format_1_opens(any_device, stored, kind):
    opened = pickle.loads(stored)
    assert type(opened) is kind
    assert_array_equal(opened.numpy(), VALUES, strict=True)


def test_a_device_opens_by_its_name():
    assert pickle.loads(CPU_DEVICE) is lw.device("cpu")


@pytest.mark.parametrize("make", [lw.asarray, lw.Buffer])
def test_a_later_format_is_refused(make):
    load, (version, values) = make(VALUES).__reduce__()
    with pytest.raises(ValueError, match=f"format {version + 1}.*Upgrade") as caught:
        load(version + 1, values)
    assert isinstance(caught.value, lw.Error)
