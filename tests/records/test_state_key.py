"""The state folder's key, from which placeholders, pseudonyms and projects' names are made."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from tests.support.product import Config, Settings, catalog


def key_of(state_dir):
    return catalog.Rulebook(Settings(Config(), None, state_dir, None, {}), None).current.secret


@pytest.mark.posix
def test_first_starts_at_once_agree_with_each_other_and_with_a_restart(tmp_path, monkeypatch):
    together, real = Barrier(4), catalog.private_file

    def in_step(file):
        real(file)
        together.wait(9)
        return file

    folders = [tmp_path / str(number) for number in range(100)]
    with monkeypatch.context() as patch, ThreadPoolExecutor(4) as pool:
        patch.setattr(catalog, "private_file", in_step)
        keys = [set(pool.map(key_of, [folder] * 4)) for folder in folders]
    assert keys == [{key_of(folder)} for folder in folders]
    assert len(set().union(*keys)) == len(folders)


@pytest.mark.parametrize("left", [b"", b"cut short"])
def test_a_key_that_a_crash_left_unfinished_is_completed_once(tmp_path, left):
    (tmp_path / "pseudonym-secret").write_bytes(left)
    assert len(key := key_of(tmp_path)) == 32
    assert key_of(tmp_path) == key
