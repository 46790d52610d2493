#pragma once

#include "symfuse/device.h"      // IWYU pragma: export
#include "symfuse/dtype.h"       // IWYU pragma: export
#include "symfuse/error.h"       // IWYU pragma: export
#include "symfuse/graph_info.h"  // IWYU pragma: export
#include "symfuse/map.h"
#include "symfuse/model_source.h"  // IWYU pragma: export
#include "symfuse/session.h"       // IWYU pragma: export
#include "symfuse/tensor.h"        // IWYU pragma: export
