"""Exceptions for the failures that a program can act on. Each is also a built-in exception."""


class DamagedFileError(ValueError):
    """A model, index or checkpoint is cut off or damaged, or is some other kind of file."""


class DataError(ValueError):
    """A data set cannot be used as it is: its layout, a table, an array or its labels."""


class DownloadError(OSError):
    """A download failed. Trying again later may help."""


class ImageError(DataError):
    """An image cannot be decoded. The other images may well be sound."""


class OutOfMemoryError(MemoryError, ValueError):
    """The work needs more memory than there is, with these settings."""


class SettingError(ValueError):
    """A training setting is unknown, out of its range, or at odds with another or with the data."""


class TooNewError(ValueError):
    """A later release of siamlda stored this file."""


class UncalibratedError(ValueError):
    """The model lacks a threshold that the call needs, or its threshold no longer holds. Call ``calibrate``."""
