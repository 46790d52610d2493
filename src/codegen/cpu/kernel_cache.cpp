#include "codegen/cpu/kernel_cache.h"

#include <bit>
#include <functional>
#include <utility>

#include "base/algorithm.h"
#include "base/format.h"
#include "base/in_parallel.h"
#include "codegen/cpu/gemm_block.h"
#include "codegen/cpu/kernel_emitter.h"
#include "codegen/cpu/objects.h"
#include "codegen/cpu/streamed_product.h"
#include "codegen/cpu/transpose.h"
#include "loop/serialize.h"
#include "runtime/cpu/step_order.h"
#include "schedule/launch_model.h"

namespace symfuse::codegen::cpu {
namespace {

using schedule::Group;
using schedule::Stage;

/// The hardware's prefetcher takes about this long to catch on to a stream.
constexpr int64_t kShortestStreamBytes = 24 << 10;

void for_each_group(const schedule::Schedule& schedule, const std::function<void(const Group&)>& visit) {
  for (const Group& group : schedule.packing) visit(group);
  for (const schedule::Case& each : schedule.cases) std::for_each(each.groups.begin(), each.groups.end(), visit);
}

/// The sizes of the elements that the kernel transposes, as positions in runtime::SharedRoutines::transposes.
std::vector<int> transposes_used(const schedule::Schedule& schedule) {
  std::vector<int> used;
  for_each_group(schedule, [&](const Group& group) {
    for (const Stage& stage : group.stages) {
      if (stage.kind == Stage::Kind::Transpose)
        add_unique(used, std::countr_zero(element_size(group.impl[stage.stores.front()].dtype)));
    }
  });
  return used;
}

struct StreamRoutine {
  schedule::GemmShape::Walk walk;
  const char* name;
  void (*emit)(llvm::Module&, const Target&);
  runtime::SharedRoutines::Driver runtime::SharedRoutines::* slot;
};

std::vector<StreamRoutine> stream_routines_used(const schedule::Schedule& schedule) {
  using enum schedule::GemmShape::Walk;
  const std::vector<StreamRoutine> all{
      {Columns, "streamed columns", emit_streamed_columns, &runtime::SharedRoutines::multiply_along_columns},
      {Depth, "streamed depth", emit_streamed_depth, &runtime::SharedRoutines::multiply_along_depth}};
  return filtered(all, [&](const StreamRoutine& routine) {
    bool found = false;
    for_each_group(schedule, [&](const Group& group) {
      found = found || any_of(group.stages, [&](const Stage& stage) { return stage.gemm.walk == routine.walk; });
    });
    return found;
  });
}

/// One product for each set of routines that the kernel needs.
std::map<int64_t, const schedule::GemmShape*> distinct_products(const schedule::Schedule& schedule) {
  std::map<int64_t, const schedule::GemmShape*> used;
  for_each_group(schedule, [&](const Group& group) {
    for (const Stage& stage : group.stages) {
      if (stage.kind == Stage::Kind::Gemm && stage.gemm.walk == schedule::GemmShape::Walk::Panels)
        used.emplace(stage.gemm.routines_key(), &stage.gemm);
    }
  });
  return used;
}

/// Packing a few floats takes less time than optimizing its code would.
Effort effort_for(const Group& group, const schedule::Schedule& schedule) {
  constexpr int64_t kMostBytes = 8 << 20;
  const auto is_small_constant = [&](runtime::ArrayRef array) {
    return array.kind == runtime::ArrayRef::Kind::Constant && schedule.constant_bytes[array.index] <= kMostBytes;
  };
  const auto stores_others = [](const loop::Node& node) {
    return node.is<loop::Store>() && node.dtype != DType::Float32;
  };
  return all_of(group.outputs, is_small_constant) && !any_of(group.hint.nodes, stores_others) ? Effort::Least
                                                                                              : Effort::Quick;
}

/// What tells the code of each group from that of any other, in the order of `for_each_group`.
std::vector<std::string> contents_of_groups(const schedule::Schedule& schedule) {
  std::vector<std::string> contents;
  for_each_group(schedule, [&](const Group& group) {
    const schedule::GroupStyle& style = group.style;
    contents.push_back(format("{} {} {} {} {} {} {} {} {}", style.keeps_code_short, style.vector_across_rows,
                              style.vector_along_panels, style.keep_rows, style.skips_hidden_keys,
                              style.streams_operands, style.sums_products, style.vector_along_depth,
                              loop::serialize(group.hint)));
  });
  return contents;
}

/// What the code of a group depends on besides its graph. Only the microkernels' own objects depend on a processor's
/// features, so the rest of a cache serves every processor of the instruction set.
std::string signature_of(const schedule::CpuOptions& options) {
  return format("{} {} {}", compiler_build_id(), to_string(options.target.instruction_set),
                join(options.microkernels, " ", [](const schedule::Microkernel& each) {
                  return format("{}*{}:{}", to_string(each.operands[0]), to_string(each.operands[1]),
                                each.block.vectors);
                }));
}

}  // namespace

/// The objects that one call of `get` needs.
class KernelCache::Batch {
 public:
  Batch(KernelCache& cache, const schedule::CpuOptions& options)
      : cache_(cache), options_(options), target_(options_.target), signature_(signature_of(options_)) {}

  std::string key_of(std::string_view contents) const { return content_hash(format("{} {}", signature_, contents)); }

  /// Returns a function that gives the code once `build` has run.
  std::function<runtime::cpu::Kernel::Code()> request(const schedule::Schedule& schedule,
                                                      const std::vector<std::string>& contents) {
    std::vector<BlockObject> blocks;
    for (const auto& [key, product] : distinct_products(schedule)) {
      const MicrokernelRow& row = microkernel_named(options_.microkernels[product->microkernel].name);
      for (int width = row.microkernel.block.vectors; width >= 1; --width) {
        const auto emit = [this, &row, shape = *product, width](llvm::Module& module) {
          emit_gemm_blocks(module, target_, row, shape, width);
        };
        const int64_t layout = product->routines_key() - product->microkernel;
        blocks.push_back({product, width, want(format("{} {} {}", row.microkernel.name, layout, width), emit)});
      }
    }
    std::map<int, const Object*> transposes;
    for (const int k : transposes_used(schedule)) {
      transposes[k] =
          want(format("transpose {}", k), [this, k](llvm::Module& module) { emit_transpose(module, target_, 1 << k); });
    }
    const auto streams = mapped(stream_routines_used(schedule), [&](const StreamRoutine& routine) {
      return StreamObject{routine,
                          want(routine.name, [this, routine](llvm::Module& module) { routine.emit(module, target_); })};
    });
    std::vector<const Object*> groups;
    for_each_group(schedule, [&](const Group& group) {
      const auto emit = [this, &group](llvm::Module& module) { emit_kernel(module, group, target_); };
      groups.push_back(want(contents[groups.size()], emit, effort_for(group, schedule)));
    });
    return [this, &schedule, blocks, transposes, streams, groups] {
      return link(schedule, blocks, transposes, streams, groups);
    };
  }

  const std::vector<Object*>& missing() const { return missing_; }

  /// Without `load`, for code that is not to run here.
  void build(bool load) {
    const ObjectCounts counts = provide_objects(missing_, target_, cache_.disk_, cache_.thread_count_, load);
    cache_.built_ += counts.built;
    if (!load) return;
    cache_.from_disk_ += counts.from_disk;
    for (const Object* object : missing_) cache_.objects_[object->key] = object->loaded;
  }

 private:
  struct BlockObject {
    const schedule::GemmShape* product;
    int width;
    const Object* object;
  };

  struct StreamObject {
    StreamRoutine routine;
    const Object* object;
  };

  const Object* want(std::string_view contents, ModuleBuilder emit, Effort effort = Effort::Full) {
    // The name of a routine says all but its instruction set, so a prebuilt one serves whatever the options are.
    const std::string key =
        effort == Effort::Full
            ? content_hash(format("{} {} {}", compiler_build_id(), to_string(target_.instruction_set), contents))
            : key_of(contents);
    const auto [entry, is_new] =
        objects_.try_emplace(key, Object{key, std::move(emit), effort, cache_.objects_[key].lock()});
    if (is_new && !entry->second.loaded) missing_.push_back(&entry->second);
    return &entry->second;
  }

  runtime::cpu::Kernel::Code link(const schedule::Schedule& schedule, const std::vector<BlockObject>& blocks,
                                  const std::map<int, const Object*>& transposes,
                                  const std::vector<StreamObject>& streams,
                                  const std::vector<const Object*>& groups) const {
    runtime::cpu::Kernel::Code code;
    const auto find = [&]<typename Function>(const Object* object, std::string_view name, Function& function) {
      if (code.owners.empty() || code.owners.back() != object->loaded) code.owners.push_back(object->loaded);
      function = reinterpret_cast<Function>(object->loaded->address_of(name));
    };
    code.routines.multiply = runtime::multiply_tile;
    for (const auto& [product, width, object] : blocks) {
      const schedule::Microkernel& row = options_.microkernels[product->microkernel];
      if (width == row.block.vectors) code.routines.gemms.push_back({.key = product->routines_key()});
      runtime::GemmRoutines& gemm = code.routines.gemms.back();
      gemm.lanes = int64_t{target_.float_lanes()} * row.words_per_sum();
      gemm.rows = row.block.rows;
      gemm.vectors = row.block.vectors;
      // A block of weights and the one being fetched share the second cache with the rows.
      gemm.depth_block = std::clamp(target_.l2_bytes / 8 / row.panel_columns(target_) / schedule::kWordBytes,
                                    target_.tiles.gemm_depth.first, target_.tiles.gemm_depth.second);
      if (row.is_ordered) gemm.depth_block = runtime::cpu::kMostOrderedSteps;
      if (row.multiplies_bytes_and_codes()) gemm.shortest_stream = kShortestStreamBytes;
      if (product->records) gemm.depth_block /= product->records->code_words();
      for (int rows = 1; rows <= gemm.rows; ++rows) {
        find(object, block_function(rows, width), gemm.blocks.at(rows - 1).at(width - 1));
        if (const int panels = panels_of_wide_block(row, rows, width); panels > 1)
          find(object, block_function(rows, panels * width), gemm.wide_blocks.at(rows - 1));
      }
    }
    for (const auto& [k, object] : transposes) find(object, kTransposeFunction, code.routines.transposes.at(k));
    for (const auto& [routine, object] : streams) find(object, kStreamFunction, code.routines.*routine.slot);
    auto next = groups.begin();
    code.packing.resize(schedule.packing.size());
    for (auto& function : code.packing) find(*next++, kKernelFunction, function);
    for (const schedule::Case& each : schedule.cases) {
      for (auto& function : code.cases.emplace_back(each.groups.size())) find(*next++, kKernelFunction, function);
    }
    return code;
  }

  KernelCache& cache_;
  const schedule::CpuOptions& options_;
  const Target& target_;
  std::string signature_;
  std::map<std::string, Object> objects_;
  std::vector<Object*> missing_;
};

KernelCache::KernelCache(schedule::CpuOptions options, DiskCache disk, int thread_count)
    : options_(std::move(options)), disk_(std::move(disk)), thread_count_(thread_count) {}

std::vector<std::shared_ptr<const runtime::cpu::Kernel>> KernelCache::get(std::span<const loop::Graph> graphs,
                                                                          std::span<const Dumper> dumpers) {
  const std::lock_guard lock(mutex_);
  std::erase_if(kernels_, [](const auto& entry) { return entry.second.expired(); });
  std::erase_if(objects_, [](const auto& entry) { return entry.second.expired(); });
  Batch batch(*this, options_);
  const auto keys = mapped(graphs, [&](const loop::Graph& graph) {
    return batch.key_of(
        format("{} {} {}", options_.winograd, to_string(options_.target.features), loop::serialize(graph)));
  });
  auto kernels = mapped(keys, [&](const std::string& key) { return kernels_[key].lock(); });
  auto missing = filtered(iota_range(0, count_of(graphs)), [&](int k) { return !kernels[k]; });
  // Convolutions take longest to schedule, so they go first, and the threads end together.
  std::ranges::stable_partition(missing, [&](int k) {
    return any_of(graphs[k].nodes, [](const loop::Node& node) {
      return node.is<loop::Contraction>() && node.reduced_axes().size() > 1;
    });
  });

  std::vector<schedule::Schedule> schedules(missing.size());
  std::vector<runtime::cpu::LaunchModel> models(missing.size());
  std::vector<std::vector<std::string>> contents(missing.size());
  in_parallel(missing.size(), thread_count_, [&](size_t k) {
    schedules[k] =
        schedule::make_schedule(graphs[missing[k]], options_, dumpers.empty() ? Dumper() : dumpers[missing[k]]);
    models[k] = schedule::make_launch_model(schedules[k], options_);
    contents[k] = contents_of_groups(schedules[k]);
  });
  const auto links =
      mapped(iota_range(0, count_of(missing)), [&](int k) { return batch.request(schedules[k], contents[k]); });
  batch.build(true);
  for (size_t k = 0; k < missing.size(); ++k) {
    const std::string& key = keys[missing[k]];
    kernels_[key] = kernels[missing[k]] =
        std::make_shared<const runtime::cpu::Kernel>(runtime::cpu::Kernel{key, std::move(models[k]), links[k]()});
  }
  // Even freeing them takes milliseconds.
  in_parallel(schedules.size(), thread_count_, [&](size_t k) { schedules[k] = {}; });
  for (const schedule::CpuOptions& processor : other_processors_) store_for(processor, graphs);
  return kernels;
}

void KernelCache::also_store_for(const std::vector<schedule::CpuOptions>& processors) {
  const std::lock_guard lock(mutex_);
  append(other_processors_, processors);
}

void KernelCache::store_for(const schedule::CpuOptions& processor, std::span<const loop::Graph> graphs) {
  std::vector<schedule::Schedule> schedules(graphs.size());
  in_parallel(graphs.size(), thread_count_,
              [&](size_t k) { schedules[k] = schedule::make_schedule(graphs[k], processor); });
  Batch batch(*this, processor);
  for (const schedule::Schedule& schedule : schedules) batch.request(schedule, contents_of_groups(schedule));
  batch.build(false);
}

std::map<std::string, std::string> KernelCache::compile_routines(std::span<const schedule::Schedule> schedules,
                                                                 const schedule::CpuOptions& options) {
  KernelCache empty(options, DiskCache(""), 1);
  Batch batch(empty, options);
  for (const schedule::Schedule& schedule : schedules) batch.request(schedule, contents_of_groups(schedule));
  std::map<std::string, std::string> routines;
  for (const Object* object : batch.missing()) {
    if (object->effort == Effort::Full)
      routines[object->key] = compile_object(options.target, object->emit, object->effort);
  }
  return routines;
}

std::vector<schedule::CpuOptions> options_of_every_processor(CompileSettings settings, const Target& target) {
  std::vector<Features> subsets(1);
  for (auto feature = Feature(); !to_string(Features{feature}).empty(); feature = Feature(int(feature) + 1)) {
    append(subsets, mapped(subsets, [&](Features with) {
             with.add(feature);
             return with;
           }));
  }
  std::map<std::string, schedule::CpuOptions> by_microkernels;
  for (const Features features : subsets) {
    settings.target = target.with_features(features);
    const schedule::CpuOptions options = cpu_options(settings);
    by_microkernels.emplace(join(options.microkernels, " ", [](const auto& each) { return each.name; }), options);
  }
  return mapped(by_microkernels, [](const auto& entry) { return entry.second; });
}

std::string assembly_of(const schedule::Schedule& schedule, const schedule::CpuOptions& options) {
  const Target& target = options.target;
  std::string text;
  const auto add = [&](const std::vector<Group>& groups, std::string_view name) {
    for (size_t k = 0; k < groups.size(); ++k) {
      text += format("# {}, group {}\n", name, k) +
              compile_assembly(
                  target, [&](llvm::Module& module) { emit_kernel(module, groups[k], target); },
                  effort_for(groups[k], schedule));
    }
  };
  add(schedule.packing, "packing");
  for (const schedule::Case& each : schedule.cases) add(each.groups, "case " + each.name);
  const auto add_routine = [&](std::string_view name, const ModuleBuilder& emit) {
    text += format("# {}\n", name) + compile_assembly(target, emit, Effort::Full);
  };
  for (const auto& used : distinct_products(schedule)) {
    const schedule::GemmShape& product = *used.second;
    const MicrokernelRow& row = microkernel_named(options.microkernels[product.microkernel].name);
    add_routine(format("microkernel {}", row.microkernel.name), [&](llvm::Module& module) {
      emit_gemm_blocks(module, target, row, product, row.microkernel.block.vectors);
    });
  }
  for (const int k : transposes_used(schedule))
    add_routine("transpose", [&](llvm::Module& module) { emit_transpose(module, target, 1 << k); });
  for (const StreamRoutine& routine : stream_routines_used(schedule))
    add_routine(routine.name, [&](llvm::Module& module) { routine.emit(module, target); });
  return text;
}

}  // namespace symfuse::codegen::cpu
