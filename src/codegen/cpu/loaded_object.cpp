#include <llvm/ExecutionEngine/RuntimeDyld.h>
#include <llvm/Object/ObjectFile.h>
#include <llvm/Support/Memory.h>
#include <llvm/TargetParser/Triple.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "codegen/cpu/machine_code.h"
#include "codegen/cpu/shared_code.h"
#include "codegen/cpu/support.h"

// RuntimeDyld is used without ORC: it needs no session, no threads and no initialized back end, so a start from the
// disk cache touches very little of LLVM.

namespace symfuse::codegen::cpu {
namespace {

using llvm::sys::Memory;

[[noreturn]] void fail_to_load(std::string_view reason) {
  fail(ErrorCode::Internal, "cannot load a compiled kernel: {}", reason);
}

/// Puts all sections into one mapping, which ends up executable and read-only: kernels have no variables.
class SectionMemory final : public llvm::RuntimeDyld::MemoryManager {
 public:
  explicit SectionMemory(llvm::sys::OwningMemoryBlock& block) : block_(block) {}

  bool needsToReserveAllocationSpace() override { return true; }
  void reserveAllocationSpace(uintptr_t code, llvm::Align code_alignment, uintptr_t constants,
                              llvm::Align constant_alignment, uintptr_t data, llvm::Align data_alignment) override {
    // Each change from one kind of section to another may need padding that the three sizes leave out.
    const size_t padding = 4 * (code_alignment.value() + constant_alignment.value() + data_alignment.value());
    const size_t bytes = code + constants + data + padding;
    std::error_code error;
    block_ = llvm::sys::OwningMemoryBlock(
        Memory::allocateMappedMemory(bytes, nullptr, Memory::MF_READ | Memory::MF_WRITE, error));
    if (error) fail(ErrorCode::OutOfMemory, "cannot allocate {} bytes for a kernel: {}", bytes, error.message());
  }

  uint8_t* allocateCodeSection(uintptr_t size, unsigned alignment, unsigned, llvm::StringRef) override {
    return take(size, alignment);
  }
  uint8_t* allocateDataSection(uintptr_t size, unsigned alignment, unsigned, llvm::StringRef, bool) override {
    return take(size, alignment);
  }

  void registerEHFrames(uint8_t*, uint64_t, size_t) override {}
  void deregisterEHFrames() override {}
  bool finalizeMemory(std::string*) override { return false; }

 private:
  uint8_t* take(size_t size, unsigned alignment) {
    const size_t start = llvm::alignTo(used_, std::max(alignment, 1U));
    used_ = start + size;
    if (used_ > block_.allocatedSize()) fail_to_load("its sections exceed the space reserved for them");
    return static_cast<uint8_t*>(block_.base()) + start;
  }

  llvm::sys::OwningMemoryBlock& block_;
  size_t used_ = 0;
};

class SupportResolver final : public llvm::JITSymbolResolver {
 public:
  void lookup(const LookupSet& symbols, OnResolvedFunction resolved) override {
    LookupResult found;
    for (const llvm::StringRef symbol : symbols) {
      const uintptr_t address = support_function(symbol);
      if (address == 0) return resolved(llvm::createStringError("it calls the unknown function " + symbol));
      found[symbol] = llvm::JITEvaluatedSymbol(address, llvm::JITSymbolFlags::Exported);
    }
    resolved(std::move(found));
  }

  llvm::Expected<LookupSet> getResponsibilitySet(const LookupSet& symbols) override { return symbols; }
};

}  // namespace

struct LoadedObject::State {
  llvm::sys::OwningMemoryBlock block;
  std::map<std::string, uintptr_t, std::less<>> functions;
};

LoadedObject::LoadedObject(std::string_view object, std::span<const int64_t> parameters)
    : state_(std::make_unique<State>()) {
  // The parser needs aligned bytes.
  const auto bytes = llvm::MemoryBuffer::getMemBufferCopy(object);
  auto file = llvm::object::ObjectFile::createELFObjectFile(*bytes);
  if (!file) fail_to_load(llvm::toString(file.takeError()));
  const auto host = host_can_run(InstructionSet::Neon) ? llvm::Triple::aarch64 : llvm::Triple::x86_64;
  if ((*file)->getArch() != host) fail_to_load("it is for another architecture");

  SectionMemory memory(state_->block);
  SupportResolver resolver;
  llvm::RuntimeDyld linker(memory, resolver);
  linker.loadObject(**file);
  if (!linker.hasError()) linker.resolveRelocations();
  if (linker.hasError()) fail_to_load(linker.getErrorString());
  if (!parameters.empty()) {
    auto* table = static_cast<int64_t*>(linker.getSymbolLocalAddress(kParameterTable));
    if (table == nullptr) fail_to_load("it takes no parameters");
    std::ranges::copy(parameters, table);
  }
  if (const auto error =
          Memory::protectMappedMemory(state_->block.getMemoryBlock(), Memory::MF_READ | Memory::MF_EXEC)) {
    fail_to_load("its memory cannot be made executable: " + error.message());
  }
  for (const auto& [name, symbol] : linker.getSymbolTable()) state_->functions.emplace(name, symbol.getAddress());
}

LoadedObject::~LoadedObject() = default;

void* LoadedObject::address_of(std::string_view function) const {
  const auto found = state_->functions.find(function);
  if (found == state_->functions.end()) fail_to_load(format("it has no function '{}'", function));
  return reinterpret_cast<void*>(found->second);
}

}  // namespace symfuse::codegen::cpu
