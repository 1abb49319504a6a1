"""The built-in rules. A new file here is found by itself."""

from doctor.registry import import_submodules

import_submodules(__name__)
