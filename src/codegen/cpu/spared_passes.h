#pragma once

#include <llvm/IR/Module.h>
#include <llvm/IR/OptBisect.h>

#include <vector>

#include "schedule/schedule.h"

/// Slow passes of LLVM that only some kernels gain from.
namespace symfuse::codegen::cpu {

/// Marks the group's function with the passes that it can do without.
void spare_idle_passes(llvm::Function& function, const schedule::Group& group, const Target& target);

/// Holds those passes back.
class PassGate final : public llvm::OptPassGate {
 public:
  void look_at(const llvm::Module& module);
  bool isEnabled() const override { return !spared_.empty(); }
  bool shouldRunPass(llvm::StringRef name, llvm::StringRef unit) override;

 private:
  std::vector<llvm::StringRef> spared_;
};

}  // namespace symfuse::codegen::cpu
