#include "graph/model_file.h"

#include <strings.h>

#include <algorithm>
#include <set>

#include "base/error_context.h"
#include "base/error_stage.h"

namespace symfuse::graph {
namespace {

SharedBytes contents_of(const ModelSource& source) {
  if (source.bytes) return snapshot(*source.bytes);
  return at_stage(ErrorStage::FindingModel, [&] { return snapshot_file(source.path); });
}

Tensor snapshot_weight(const std::string& name, const Tensor& tensor) {
  if (tensor.placement() != Placement::Host || (tensor.data() == nullptr && tensor.element_count() > 0)) {
    fail(ErrorCode::InvalidArgument, "the value given for the initializer '{}' has no data in host memory", name);
  }
  if (tensor.dtype() == DType::String) return Tensor::copy_of(tensor.view());
  const SharedBytes copy = snapshot({static_cast<const char*>(tensor.data()), tensor.byte_size()});
  return {tensor.dtype(), tensor.shape(), const_cast<char*>(copy.bytes.data()), copy.owner};
}

}  // namespace

ModelFile::ModelFile(const ModelSource& source, const std::string& data_folder)
    : source_(source),
      contents_(contents_of(source)),
      tensors_(contents_.owner, source.bytes ? "" : source.path, data_folder) {
  for (const auto* weights : {&source.external_initializers, &source.initializers}) {
    for (const auto& [name, tensor] : *weights) tensors_.replace(name, snapshot_weight(name, tensor));
  }
  for (const auto& [location, bytes] : source.external_files) {
    tensors_.external_files().provide(location, snapshot(bytes));
  }
}

std::optional<int64_t> ModelFile::size_for(const Dimension& dimension) const {
  std::optional<int64_t> size;
  const auto take = [&](const std::string& key, int64_t given) {
    if (given < 0) fail(ErrorCode::InvalidArgument, "the dimension '{}' cannot have the size {}", key, given);
    if (const int64_t held = size.value_or(dimension.size); held >= 0 && held != given) {
      fail(ErrorCode::InvalidArgument, "the dimension '{}' has the size {}, and cannot be given {}", key, held, given);
    }
    size = given;
  };
  for (const auto& [denotation, given] : source_.sizes_by_denotation) {
    if (!denotation.empty() && strcasecmp(denotation.c_str(), dimension.denotation.c_str()) == 0)
      take(denotation, given);
  }
  for (const auto& [name, given] : source_.sizes_by_name) {
    if (!name.empty() && name == dimension.name) take(name, given);
  }
  return size;
}

void ModelFile::finish(Model& model) const {
  fix_sizes(model);
  check_replacements(model);
}

void ModelFile::fix_sizes(Model& model) const {
  std::map<std::string, int64_t> fixed;  // by name
  for (const ValueId id : model.main_graph().inputs) {
    Value& input = model.values[id];
    if (!input.type.shape || input.type.sequence || input.type.optional) continue;
    for (Dimension& dimension : *input.type.shape) {
      const auto size =
          with_context([&] { return format("input '{}'", input.name); }, [&] { return size_for(dimension); });
      if (!size) continue;
      if (!dimension.name.empty()) fixed[dimension.name] = *size;
      dimension = {*size};
    }
  }
  for (const ValueId id : model.main_graph().outputs) {
    DeclaredType& type = model.values[id].type;
    if (!type.shape || std::ranges::count(model.main_graph().inputs, id) > 0) continue;
    for (Dimension& dimension : *type.shape) {
      if (const auto found = fixed.find(dimension.name); found != fixed.end()) dimension = {found->second};
    }
  }
}

void ModelFile::check_replacements(const Model& model) const {
  std::set<std::string_view> replaced;
  std::set<std::string_view> kept;
  for (const Value& value : model.values) {
    const Tensor* given = value.constant ? tensors_.replacement(value.name) : nullptr;
    if (given != nullptr) (given->owner() == value.constant->owner() ? replaced : kept).insert(value.name);
  }
  if (!kept.empty()) {
    fail(ErrorCode::Unsupported, "'{}' is a sparse initializer or a Constant node, for which no value can be given",
         *kept.begin());
  }
  for (const auto& [name, tensor] : source_.external_initializers) {
    if (!replaced.contains(name)) fail(ErrorCode::InvalidArgument, "it has no initializer named '{}'", name);
  }
}

}  // namespace symfuse::graph
