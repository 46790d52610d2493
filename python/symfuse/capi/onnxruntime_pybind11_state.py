"""ONNX Runtime's exceptions, beside its classes and functions."""

from symfuse import _devices, _errors, _options, _refused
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

ArenaExtendStrategy = _devices.ArenaExtendStrategy
kNextPowerOfTwo, kSameAsRequested = ArenaExtendStrategy
get_default_session_options = _options.SessionOptions


def get_hardware_devices() -> list[_devices.OrtHardwareDevice]:
    return [provider.device for provider in _devices.get_ep_devices()]


globals().update(_refused.REFUSED | _refused.INNER_REFUSED, OrtDevice=_devices.InnerOrtDevice)
