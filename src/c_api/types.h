#pragma once

#include "c_api/table.h"
#include "symfuse/graph_info.h"

namespace symfuse::c_api {

/// The caller releases it.
OrtTypeInfo* new_type_info(const ValueInfo& declared);

}  // namespace symfuse::c_api
