"""Files that users bring. Each case's script exits 0 only when its result is right."""

import os
import subprocess
import sysconfig

from tests.support import shared


def test_every_case_gets_its_right_result():
    scripts = sorted(shared("cases").glob("*/run.sh"))
    env = os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    ran = {one.parent.name: subprocess.run([one], env=env, capture_output=True) for one in scripts}
    assert ran and not {name: one.stdout for name, one in ran.items() if one.returncode}
