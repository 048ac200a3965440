from pathlib import Path

from tests.check.support import check_text
from tests.syntax.snapshots import assert_messages


def test_messages():
    assert_messages(Path(__file__).with_name("messages.txt"), check_text)
