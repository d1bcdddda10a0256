"""What odla raises. Each is an `Error`, and the built-in exception that fits too."""


class Error(Exception):
    """Any failure of odla's."""


class InvalidArgument(Error, ValueError):
    """A name, a type, a shape, an option or a file is wrong."""


class Unsupported(Error, NotImplementedError):
    """An operator, an element type or an option is not supported."""


class NoSuchFile(Error, FileNotFoundError):
    """A file does not exist."""


class OutOfMemory(Error, MemoryError):
    """The host or the GPU has too little memory."""


class Fail(Error, RuntimeError):
    """Anything else, such as a missing driver or a run that was ended."""
