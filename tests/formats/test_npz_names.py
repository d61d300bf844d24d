"""The members of an npz reply stay in the folder that it is unzipped into."""

import io

import numpy as np
import pytest

from support.checks import assert_problem, refused
from tensorwire_service import formats
from tensorwire_service.resources.budget import Budget


def npz_of(name):
    return b"".join(formats.write(formats.NPZ, {name: np.ones(1)}, Budget()))


@pytest.mark.parametrize(
    "name", ["../../x", "a/../../x", "..\\x", ".. /x", "/etc/x", "\\\\host\\x", "C:x", "..\0"]
)
def test_a_name_that_leaves_the_folder_is_refused(name):
    with refused("not_acceptable", "no safe path", "accept JSON"):
        npz_of(name)


@pytest.mark.parametrize("name", ["price/kg", "a..b", "..", "time: ms"])
def test_other_names_are_kept(name):
    assert list(np.load(io.BytesIO(npz_of(name)))) == [name]


def test_a_download(http):
    http.put("/v1/tables/paths", json={"../../x": [1]})
    reply = http.get("/v1/tables/paths/data", headers={"accept": "application/x-npz"})
    assert_problem(reply, 406, "not_acceptable", "../../x")
    http.delete("/v1/tables/paths")
