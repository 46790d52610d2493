#pragma once

#include <memory>
#include <span>
#include <string>

#include "codegen/cpu/machine_code.h"
#include "codegen/disk_cache.h"

namespace symfuse::codegen::cpu {

/// The code of one group, or of some shared routines.
struct Object {
  std::string key;  // in the disk cache
  ModuleBuilder emit;
  Effort effort = Effort::Quick;
  std::shared_ptr<const LoadedObject> loaded;
};

/// Objects that share their code count once, and prebuilt ones not at all.
struct ObjectCounts {
  int built = 0;
  int from_disk = 0;
};

/// Finds each object among the prebuilt ones or on the disk, or compiles it and leaves it there. With `load`, it is
/// also made ready to run.
ObjectCounts provide_objects(std::span<Object* const> objects, const Target& target, const DiskCache& disk,
                             int thread_count, bool load);

}  // namespace symfuse::codegen::cpu
