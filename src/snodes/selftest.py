"""Another name for `snodes.app.selftest`. It is the same module, so setting `CHECKS` here takes effect."""

import sys

from snodes.app import selftest

sys.modules[__name__] = selftest
