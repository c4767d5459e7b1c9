"""Every adaptation to the habits of anomalib and Lightning, and the only users of their private names.

Each one changes only the Engine and the Trainer that run a TransAnomaly model.
"""

import anomalib.models  # noqa: F401 (first, as in scoring/)
