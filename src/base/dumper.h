#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace symfuse {

/// Writes the stages of one compilation as files. The default one writes nothing.
class Dumper {
 public:
  Dumper() = default;
  /// Files are named `<prefix><stage>` inside `directory`, which is created; an empty one turns dumps off.
  Dumper(std::string directory, std::string prefix) : directory_(std::move(directory)), prefix_(std::move(prefix)) {}

  /// One for the folder `<prefix>passes`, whose files' names begin with `name`.
  Dumper for_passes(std::string name) const {
    return {enabled() ? directory_ + "/" + prefix_ + "passes" : "", std::move(name)};
  }
  bool enabled() const { return !directory_.empty(); }
  /// For a part of the compilation, whose stages begin with this text.
  Dumper within(const std::string& part) const { return {directory_, prefix_ + part}; }
  /// `stage` ends in the file's extension, and never comes from a model. A failure to write is only a warning.
  void write(std::string_view stage, const std::function<std::string()>& contents) const;

 private:
  std::string directory_;
  std::string prefix_;
};

}  // namespace symfuse
