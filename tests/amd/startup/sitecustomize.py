"""With this folder on PYTHONPATH, each Python process sees an emulated GPU of the kind in AMD_TARGET."""

import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))

from amd import device

device.start(os.environ["AMD_TARGET"], int(os.environ.get("AMD_SEED", 0)))
