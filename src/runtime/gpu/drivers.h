#pragma once

#include <initializer_list>
#include <memory>
#include <string>

#include "runtime/gpu/device.h"

/// The vendors' libraries are loaded on demand, so that one build serves machines with and without them.
namespace symfuse::runtime::gpu {

std::unique_ptr<Device> open_opencl(int id);
std::unique_ptr<Device> open_cuda(int id);
void check_device_id(int id, int count);

/// The first of these files that loads, which then stays loaded, or else null.
void* try_library(std::initializer_list<std::string> files);
/// The same, where `what` names it in the error if none does.
void* open_library(std::initializer_list<std::string> files, std::string_view what);
void* find_symbol(void* library, const char* name);
[[noreturn]] void fail_in_driver(const char* function, int status, bool out_of_memory);

struct Driver {
  void* handle;
  bool (*is_out_of_memory)(int status);
};

/// A function of a driver that returns a status, with 0 for success.
template <typename... Parameters>
class DriverCall {
 public:
  DriverCall(const Driver& library, const char* name)
      : name_(name),
        function_(reinterpret_cast<int (*)(Parameters...)>(find_symbol(library.handle, name))),
        is_out_of_memory_(library.is_out_of_memory) {}

  int attempt(Parameters... arguments) const { return function_(arguments...); }
  void operator()(Parameters... arguments) const {
    if (const int status = attempt(arguments...); status != 0) fail_in_driver(name_, status, is_out_of_memory_(status));
  }

 private:
  const char* name_;
  int (*function_)(Parameters...);
  bool (*is_out_of_memory_)(int status);
};

}  // namespace symfuse::runtime::gpu
