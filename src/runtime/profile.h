#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

namespace symfuse::runtime {

/// What one step of an executable computes.
struct StepInfo {
  std::string name;                   // such as "kernel_3" or "top_k"
  std::vector<std::string> nodes;     // names of the ONNX nodes
  std::vector<std::string> refusals;  // why neighbours were not fused with it
  /// A script that rebuilds the kernel's hint graph, and the generated code. Empty for library steps.
  std::function<std::string()> script;
  std::function<std::string()> code;
  std::vector<std::string> products;  // what each multiplies, and why not integers
};

/// The times of the steps of one run.
class Profile {
 public:
  using Clock = std::chrono::steady_clock;
  struct Event {
    StepInfo step;
    std::string schedule;  // the case and tiles that were chosen
    Clock::time_point begin;
    Clock::time_point end;
  };

  std::vector<Event> events;
};

}  // namespace symfuse::runtime
