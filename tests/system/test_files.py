import sys

import pytest

from companion.system.files import atomic


@pytest.mark.skipif(sys.platform == "win32", reason="it has other modes, and few may make links")
def test_a_replaced_file_keeps_its_mode_and_a_link_stays_a_link(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(0o640)
    link.symlink_to(real)
    with atomic(link) as scratch:
        scratch.write_text("new")
        assert scratch.stat().st_mode & 0o077 == 0  # no one else reads it in the meantime
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (
        True,
        "new",
        0o640,
    )
