"""The errors that a user can mend. Each message is one line."""

import errno

_DISK_FAULTS = (errno.EACCES, errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class UsageError(ValueError):
    """A setting, label or model file cannot be used. The message says what to change."""


class VideoError(ValueError):
    """Footage cannot be used. The message names it and the cause."""


def is_disk_fault(error: BaseException) -> bool:
    """Tell whether an error means a full, read-only or forbidden folder."""
    return isinstance(error, OSError) and error.errno in _DISK_FAULTS
