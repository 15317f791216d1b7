"""The errors that gpuvision raises for a user to act on."""


class PipelineError(TypeError):
    """The pipeline's function does something that cannot be recorded."""


class BackendUnavailable(RuntimeError):
    """A back end needs something that this machine lacks. The message says how to get it."""


class KernelFault(RuntimeError):
    """A CUDA kernel did not compile, or the emulator caught it doing something illegal."""
