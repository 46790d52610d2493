"""The project's benchmark. `scripts/bench` runs it, and docs/performance.md gives its method and figures."""

import os
import sys

# The peers report their use to their makers unless they are told not to.
os.environ.update(ORT_DISABLE_TELEMETRY="1", ORTGENAI_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
