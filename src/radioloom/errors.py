"""The failures that users can act on. The command line prints them without a traceback."""


class RadioloomError(Exception):
    """A job could not be done. The message names the cause and the next step."""


class InputError(RadioloomError, ValueError):
    """A parameter or an input file is wrong."""
