"""NumPy's own functions on traced values. NumPy hands the call to `Value`, which finds it in `IMPLEMENTED`.

Each stand-in has NumPy's names for the options that it takes. A call with any other is refused.
"""

from gpuvision.language import operators
from gpuvision.language.dispatch import assignment, elements, layout, searching, statistics
from gpuvision.language.values import IMPLEMENTED

for _module in (operators, assignment, elements, layout, searching, statistics):
    IMPLEMENTED.update(_module.FUNCTIONS)
