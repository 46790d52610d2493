"""ONNX Runtime's exceptions, beside its classes and functions."""

from symfuse import _errors, _refused
from symfuse._surface import *  # noqa: F403

EPFail = _errors.EPFail
Fail = _errors.Fail
InvalidArgument = _errors.InvalidArgumentError
InvalidGraph = _errors.InvalidGraph
InvalidProtobuf = _errors.InvalidProtobuf
ModelLoadCanceled = _errors.ModelLoadCanceled
NoSuchFile = _errors.NoSuchFile
NotFound = _errors.NotFound
NotImplemented = _errors.NotImplemented
RuntimeException = _errors.RuntimeException


class _NeverRaised(_errors.Error):
    """For the failures that symfuse does not have."""


DeviceReset = EngineError = ModelLoaded = ModelRequiresCompilation = NoModel = _NeverRaised

globals().update(_refused.REFUSED)
