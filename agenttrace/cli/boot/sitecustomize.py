"""`agenttrace run` puts this folder on PYTHONPATH, so every Python under it runs this at start.

Keep its syntax fit for any version of Python.
"""

import os
import sys

if sys.version_info >= (3, 11):  # noqa: UP036
    __import__("_agenttrace_boot").install()

# Step aside for the `sitecustomize` that this one hides, if there is one.
_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _here]
_this = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _this)
