"""Cell-type-specific methylation QTLs from bulk tissue.

Each command is a function here, such as `fit` and `call`, and `open_run` reads their tables.
"""

import logging

# Python binds a subpackage's name when it is first imported. That must be now, and not later,
# when it would take the place of the function of the same name.
from hbiqtl import priors, report  # noqa: F401
from hbiqtl.api import function_of, open_run
from hbiqtl.errors import InputError
from hbiqtl.result import Result
from hbiqtl.stages import COMMANDS

__version__ = "0.2.0"

_FUNCTIONS = {function.__name__: function for function in map(function_of, COMMANDS)}
globals().update(_FUNCTIONS)
__all__ = ["InputError", "Result", "open_run"]
__all__ += _FUNCTIONS

logging.getLogger(__name__).addHandler(logging.NullHandler())
