"""The error that users see."""


class PitqmmError(Exception):
    """A fault in the input or the set-up. The message names the file, the cause and the remedy."""


def or_raise[T](result: T | PitqmmError) -> T:
    """For results that come as a stream, where one file's error must not end the others'."""
    if isinstance(result, PitqmmError):
        raise result
    return result
