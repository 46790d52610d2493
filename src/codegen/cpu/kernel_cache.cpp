#include "codegen/cpu/kernel_cache.h"

#include <functional>
#include <utility>

#include "base/algorithm.h"
#include "base/format.h"
#include "codegen/cpu/kernel_emitter.h"
#include "codegen/cpu/microkernels.h"
#include "codegen/in_parallel.h"
#include "loop/serialize.h"
#include "schedule/launch_model.h"

namespace symfuse::codegen::cpu {
namespace {

using schedule::Group;
using schedule::Stage;

void for_each_group(const schedule::Schedule& schedule, const std::function<void(const Group&)>& visit) {
  for (const Group& group : schedule.packing) visit(group);
  for (const schedule::Case& each : schedule.cases) std::for_each(each.groups.begin(), each.groups.end(), visit);
}

bool has_stage(const schedule::Schedule& schedule, Stage::Kind kind, bool of_bytes = false) {
  bool found = false;
  for_each_group(schedule, [&](const Group& group) {
    found = found || any_of(group.stages, [&](const Stage& stage) {
              return stage.kind == kind && stage.matmul.of_bytes == of_bytes;
            });
  });
  return found;
}

}  // namespace

/// The objects that one call of `get` needs.
class KernelCache::Batch {
 public:
  explicit Batch(KernelCache& cache) : cache_(cache), target_(cache.target_) {}

  std::string key_of(std::string_view contents) const {
    return content_hash(format("{} {} {}", compiler_build_id(), to_string(target_.instruction_set), contents));
  }

  /// Returns a function that gives the code once `build` has run.
  std::function<runtime::cpu::Kernel::Code()> request(const schedule::Schedule& schedule) {
    std::vector<BlockObject> blocks;
    for (const bool of_bytes : {false, true}) {
      if (!has_stage(schedule, Stage::Kind::Matmul, of_bytes)) continue;
      for (int width = schedule::register_block(target_).vectors; width >= 1; --width) {
        const auto emit = [this, width, of_bytes](llvm::Module& module) {
          emit_matmul_blocks(module, target_, width, of_bytes);
        };
        blocks.push_back(
            {of_bytes, width,
             want(format("blocks {} {} {}", width, of_bytes, of_bytes ? to_string(target_.features) : ""), emit)});
      }
    }
    const Object* transpose =
        !has_stage(schedule, Stage::Kind::Transpose)
            ? nullptr
            : want("transpose", [this](llvm::Module& module) { emit_transpose(module, target_); });
    std::vector<const Object*> groups;
    for_each_group(schedule, [&](const Group& group) {
      const std::string contents =
          format("{} {} {}", group.style.vector_across_rows, group.style.keep_rows, loop::serialize(group.hint));
      groups.push_back(want(contents, [this, &group](llvm::Module& module) { emit_kernel(module, group, target_); }));
    });
    return [this, &schedule, blocks, transpose, groups] { return link(schedule, blocks, transpose, groups); };
  }

  void build() {
    in_parallel(missing_.size(), cache_.thread_count_, [&](size_t k) {
      Object& object = *missing_[k];
      const auto stored = cache_.disk_.load(object.key);
      const std::string bytes = stored ? *stored : compile_object(target_, object.emit);
      object.loaded = std::make_shared<const LoadedObject>(bytes);
      if (!stored) cache_.disk_.store(object.key, bytes);
      ++(stored ? cache_.from_disk_ : cache_.built_);
    });
    for (const Object* object : missing_) cache_.objects_[object->key] = object->loaded;
  }

 private:
  struct Object {
    std::string key;
    ModuleBuilder emit;
    std::shared_ptr<const LoadedObject> loaded;
  };

  struct BlockObject {
    bool of_bytes;
    int width;
    const Object* object;
  };

  const Object* want(std::string_view contents, ModuleBuilder emit) {
    const std::string key = key_of(contents);
    const auto [entry, is_new] = objects_.try_emplace(key, Object{key, std::move(emit), cache_.objects_[key].lock()});
    if (is_new && !entry->second.loaded) missing_.push_back(&entry->second);
    return &entry->second;
  }

  runtime::cpu::Kernel::Code link(const schedule::Schedule& schedule, const std::vector<BlockObject>& blocks,
                                  const Object* transpose, const std::vector<const Object*>& groups) const {
    runtime::cpu::Kernel::Code code;
    const auto find = [&]<typename Function>(const Object* object, std::string_view name, Function& function) {
      if (code.owners.empty() || code.owners.back() != object->loaded) code.owners.push_back(object->loaded);
      function = reinterpret_cast<Function>(object->loaded->address_of(name));
    };
    const schedule::RegisterBlock block = schedule::register_block(target_);
    // A block of weights and the one being fetched share the second cache with the rows.
    const int64_t depth_block = std::clamp<int64_t>(target_.l2_bytes / 8 / (block.columns * 4LL), 128, 512);
    code.microkernels = {runtime::multiply_tile, nullptr, target_.float_lanes(), block.vectors, depth_block};
    for (const auto& [of_bytes, width, object] : blocks) {
      auto& table = code.microkernels.blocks[of_bytes ? 1 : 0];
      for (int rows = 1; rows <= block.rows; ++rows)
        find(object, block_function(rows, width), table[rows - 1][width - 1]);
    }
    if (transpose != nullptr) find(transpose, kTransposeFunction, code.microkernels.transpose);
    auto next = groups.begin();
    code.packing.resize(schedule.packing.size());
    for (auto& function : code.packing) find(*next++, kKernelFunction, function);
    for (const schedule::Case& each : schedule.cases) {
      for (auto& function : code.cases.emplace_back(each.groups.size())) find(*next++, kKernelFunction, function);
    }
    return code;
  }

  KernelCache& cache_;
  const Target& target_;
  std::map<std::string, Object> objects_;
  std::vector<Object*> missing_;
};

KernelCache::KernelCache(const Target& target, DiskCache disk, int thread_count)
    : target_(target), disk_(std::move(disk)), thread_count_(thread_count) {}

std::vector<std::shared_ptr<const runtime::cpu::Kernel>> KernelCache::get(std::span<const loop::Graph> graphs) {
  const std::lock_guard lock(mutex_);
  std::erase_if(kernels_, [](const auto& entry) { return entry.second.expired(); });
  std::erase_if(objects_, [](const auto& entry) { return entry.second.expired(); });
  Batch batch(*this);
  const auto keys = mapped(graphs, [&](const loop::Graph& graph) { return batch.key_of(loop::serialize(graph)); });
  auto kernels = mapped(keys, [&](const std::string& key) { return kernels_[key].lock(); });
  const auto missing = filtered(iota_range(0, count_of(graphs)), [&](int k) { return !kernels[k]; });

  std::vector<schedule::Schedule> schedules(missing.size());
  std::vector<runtime::cpu::LaunchModel> models(missing.size());
  in_parallel(missing.size(), thread_count_, [&](size_t k) {
    schedules[k] = schedule::make_schedule(graphs[missing[k]], target_);
    models[k] = schedule::make_launch_model(schedules[k], target_);
  });
  const auto links = mapped(schedules, [&](const schedule::Schedule& schedule) { return batch.request(schedule); });
  batch.build();
  for (size_t k = 0; k < missing.size(); ++k) {
    const std::string& key = keys[missing[k]];
    kernels_[key] = kernels[missing[k]] =
        std::make_shared<const runtime::cpu::Kernel>(runtime::cpu::Kernel{key, std::move(models[k]), links[k]()});
  }
  return kernels;
}

std::string assembly_of(const schedule::Schedule& schedule, const Target& target) {
  std::string text;
  const auto add = [&](const std::vector<Group>& groups, std::string_view name) {
    for (size_t k = 0; k < groups.size(); ++k) {
      text += format("# {}, group {}\n", name, k) +
              compile_assembly(target, [&](llvm::Module& module) { emit_kernel(module, groups[k], target); });
    }
  };
  add(schedule.packing, "packing");
  for (const schedule::Case& each : schedule.cases) add(each.groups, "case " + each.name);
  for (const bool of_bytes : {false, true}) {
    if (!has_stage(schedule, Stage::Kind::Matmul, of_bytes)) continue;
    text += "# microkernels\n" + compile_assembly(target, [&](llvm::Module& module) {
              emit_matmul_blocks(module, target, schedule::register_block(target).vectors, of_bytes);
            });
  }
  if (has_stage(schedule, Stage::Kind::Transpose)) {
    text +=
        "# microkernels\n" + compile_assembly(target, [&](llvm::Module& module) { emit_transpose(module, target); });
  }
  return text;
}

}  // namespace symfuse::codegen::cpu
