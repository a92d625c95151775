"""Constituency estimates (MRP) and voter transitions (ecological inference).

Start with `estimate_shares` for a survey, `fit_transitions` for two sets of returns, and
`forecast_shares` for an election night. `simulate` makes data to try them on, and `check_files`
looks at your own.
"""

from importlib.metadata import version

import lazy_loader

__version__ = version("mrpei")

# The public names are listed in __init__.pyi. Each is imported when it is first used, so that a
# command loads only the libraries that it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
