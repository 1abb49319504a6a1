import subprocess
import sys

import pytest

from doctor.runtimes.alarm import Alarm


@pytest.mark.parametrize(("code", "rings"), [("while True: pass", True), ("import time; time.sleep(1.5)", False)])
def test_work_counts_and_waiting_does_not(code, rings):
    with subprocess.Popen([sys.executable, "-S", "-c", code]) as process:
        alarm = Alarm(process, 1.0, 0.0)
    alarm.cancel()
    assert alarm.has_rung == rings
