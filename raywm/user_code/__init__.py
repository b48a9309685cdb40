"""The user's own files and objects: found, carried to every worker, and run there as from their own folder."""

from raywm.user_code.arguments import as_written, instantiate
from raywm.user_code.code import Code
from raywm.user_code.folder import inside, locate, release
from raywm.user_code.importing import import_module, resolve

__all__ = ["Code", "as_written", "import_module", "inside", "instantiate", "locate", "release", "resolve"]
