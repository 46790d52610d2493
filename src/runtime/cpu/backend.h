#pragma once

#include <memory>

#include "runtime/backend.h"
#include "runtime/cpu/tuner.h"

namespace symfuse::runtime::cpu {

/// Without a tuner the cost model decides alone.
std::shared_ptr<const Backend> make_backend(std::shared_ptr<Tuner> tuner = nullptr);

}  // namespace symfuse::runtime::cpu
