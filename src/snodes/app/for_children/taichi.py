"""A process that `multiprocessing` spawns has its parent's search path, and so finds this for `taichi`."""

import importlib
import sys

from snodes.app.scripts import stand_in

stand_in()
del sys.modules[__name__]
importlib.import_module(__name__)
