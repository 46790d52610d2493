#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "graph/model.h"
#include "graph/tensor_reader.h"
#include "symfuse/model_source.h"

namespace symfuse::graph {

/// A model's encoding, and the weights and sizes that the caller puts in place of its own. Tensors that are read from
/// it depend on neither the model's file nor the caller's memory; only external data files stay mapped.
class ModelFile {
 public:
  /// The source must outlive it. A folder takes the place of the model's own, for external data.
  ModelFile(const ModelSource& source, const std::string& data_folder);

  const ModelSource& source() const { return source_; }
  std::string_view contents() const { return contents_.bytes; }
  TensorReader& tensors() { return tensors_; }

  /// The size that the caller gives a dimension of an input, if any.
  std::optional<int64_t> size_for(const Dimension& dimension) const;
  /// Fixes the sizes in the model that was read from it, and refuses weights that found no place there.
  void finish(Model& model) const;

 private:
  void fix_sizes(Model& model) const;
  void check_replacements(const Model& model) const;

  const ModelSource& source_;
  SharedBytes contents_;
  TensorReader tensors_;
};

}  // namespace symfuse::graph
