#include "codegen/cpu/objects.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/algorithm.h"
#include "base/error.h"
#include "base/in_parallel.h"
#include "codegen/cpu/prebuilt.h"
#include "codegen/cpu/shared_code.h"

// An entry of the disk cache is an object file, then its parameter table, then the length of that as an int64.

namespace symfuse::codegen::cpu {
namespace {

std::string entry_of(std::string code, std::vector<int64_t> parameters) {
  parameters.push_back(count_of(parameters));
  return code.append(reinterpret_cast<const char*>(parameters.data()), parameters.size() * sizeof(int64_t));
}

/// Leaves the object file in `entry`.
std::vector<int64_t> take_parameters(std::string& entry) {
  const auto take = [&](uint64_t count) {
    ensure(count <= entry.size() / sizeof(int64_t), "a cache entry holds its parameters");
    std::vector<int64_t> numbers(count);
    const size_t start = entry.size() - count * sizeof(int64_t);
    entry.copy(reinterpret_cast<char*>(numbers.data()), std::string::npos, start);
    entry.resize(start);
    return numbers;
  };
  return take(take(1).front());
}

/// Positions of outlines with one form. The longest to compile come first, so that the threads end together.
std::vector<std::vector<int>> find_families(const std::vector<Outline>& outlines) {
  std::vector<std::vector<int>> families;
  std::map<std::string_view, size_t> by_form;
  for (int k = 0; k < count_of(outlines); ++k) {
    if (outlines[k].instructions == 0) continue;
    const std::string& form = outlines[k].form;
    const size_t family = form.empty() ? families.size() : by_form.try_emplace(form, families.size()).first->second;
    if (family == families.size()) families.emplace_back();
    families[family].push_back(k);
  }
  std::ranges::stable_sort(families, std::greater(), [&](const auto& each) { return outlines[each[0]].instructions; });
  return families;
}

}  // namespace

ObjectCounts provide_objects(std::span<Object* const> objects, const Target& target, const DiskCache& disk,
                             int thread_count, bool load) {
  struct Found {
    std::string code;
    std::vector<int64_t> parameters;
  };
  std::vector<Found> found(objects.size());
  std::vector<const PrebuiltObject*> prebuilt(objects.size());
  std::vector<Outline> outlines(objects.size());  // of those that the disk lacks
  in_parallel(objects.size(), thread_count, [&](size_t k) {
    const auto built_in = std::ranges::find(prebuilt_objects(), objects[k]->key, &PrebuiltObject::key);
    if (built_in != prebuilt_objects().end()) {
      prebuilt[k] = &*built_in;
      return;
    }
    if (auto entry = disk.load(objects[k]->key)) {
      found[k].parameters = take_parameters(*entry);
      found[k].code = std::move(*entry);
      return;
    }
    with_module(target, [&](llvm::Module& module) {
      objects[k]->emit(module);
      outlines[k] = outline_of(module);
      // No Arm processor, real or emulated, has run code with a parameter table yet.
      if (target.instruction_set == InstructionSet::Neon) outlines[k].form.clear();
    });
  });
  const auto families = find_families(outlines);
  in_parallel(families.size(), thread_count, [&](size_t at) {
    const std::vector<int>& family = families[at];
    std::vector<std::vector<int64_t>> tables;
    const auto emit = [&](llvm::Module& module) {
      objects[family.front()]->emit(module);
      tables = share_among(module, mapped(family, [&](int k) { return &std::as_const(outlines[k]); }));
    };
    const std::string code =
        compile_object(target, emit, std::ranges::max(mapped(family, [&](int k) { return objects[k]->effort; })));
    for (size_t k = 0; k < family.size(); ++k) {
      found[family[k]] = {code, tables[k]};
      disk.store(objects[family[k]]->key, entry_of(code, tables[k]));
    }
  });
  std::set<std::string_view> built;
  std::set<std::string_view> from_disk;
  // On one thread, since each change of a page's permissions would interrupt all the others.
  for (size_t k = 0; k < objects.size(); ++k) {
    const std::string_view code = prebuilt[k] != nullptr ? prebuilt[k]->code : found[k].code;
    if (load) objects[k]->loaded = std::make_shared<const LoadedObject>(code, found[k].parameters);
    if (prebuilt[k] == nullptr) (outlines[k].instructions > 0 ? built : from_disk).insert(code);
  }
  return {count_of(built), count_of(from_disk)};
}

}  // namespace symfuse::codegen::cpu
