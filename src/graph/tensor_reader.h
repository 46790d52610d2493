#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "graph/external_data.h"
#include "symfuse/tensor.h"

namespace symfuse::graph {

struct NamedTensor {
  std::string_view name;
  Tensor tensor;
};

/// Whether the bytes are the small text file that Git LFS leaves in place of one that it has not fetched.
bool is_git_lfs_pointer(std::string_view bytes);

/// Decodes the tensors of one model. Elements that the file holds as they lie in memory are not copied.
class TensorReader {
 public:
  /// `owner` keeps alive every message that this will be given.
  TensorReader(std::shared_ptr<const void> owner, std::string model_path, std::string data_folder = {})
      : owner_(std::move(owner)), external_files_(std::move(model_path), std::move(data_folder)) {}

  ExternalFiles& external_files() { return external_files_; }
  /// From now on the initializer of this name is the tensor, whatever data its message has or points to.
  void replace(const std::string& name, Tensor tensor) { replacements_[name] = std::move(tensor); }
  /// Null if there is none.
  const Tensor* replacement(std::string_view name) const;
  /// Whether the elements of a TensorProto come from the message itself.
  bool is_self_contained(std::string_view message, bool is_initializer) const;

  /// Of a TensorProto.
  NamedTensor read(std::string_view message, bool is_initializer = false);
  /// Of a SparseTensorProto, made dense.
  NamedTensor read_sparse(std::string_view message);

 private:
  struct Header;
  static Header read_header(std::string_view message);
  Tensor decode(const Header& header);
  SharedBytes external_bytes(const Header& header, size_t needed);

  std::shared_ptr<const void> owner_;
  ExternalFiles external_files_;
  std::map<std::string, Tensor, std::less<>> replacements_;
  int64_t sparse_bytes_ = 0;
};

}  // namespace symfuse::graph
