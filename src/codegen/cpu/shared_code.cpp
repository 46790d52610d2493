#include "codegen/cpu/shared_code.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/PostOrderIterator.h>
#include <llvm/Analysis/ConstantFolding.h>
#include <llvm/IR/CFG.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/Local.h>

#include <map>
#include <optional>

#include "base/algorithm.h"
#include "base/error.h"
#include "codegen/disk_cache.h"

namespace symfuse::codegen::cpu {
namespace {

using llvm::cast;
using llvm::dyn_cast;
using llvm::Instruction;
using llvm::isa;

/// Whether the operand is a constant that costs little as a variable. A divisor does not.
bool is_number(const llvm::Use& operand) {
  if (!isa<llvm::ConstantInt>(operand) || !operand->getType()->isIntegerTy(64)) return false;
  const auto* user = cast<Instruction>(operand.getUser());
  if (user->getFunction()->hasLocalLinkage()) return false;
  if (user->isIntDivRem()) return operand.getOperandNo() == 0;
  if (isa<llvm::GetElementPtrInst>(user)) return operand.getOperandNo() == 1;
  if (const auto* call = dyn_cast<llvm::CallInst>(user))
    return call->isIndirectCall() || isa<llvm::MinMaxIntrinsic>(call);
  return isa<llvm::BinaryOperator, llvm::ICmpInst, llvm::SelectInst, llvm::PHINode, llvm::StoreInst, llvm::FreezeInst>(
      user);
}

/// Writes down all that tells one module from another, in words that do not depend on its context.
class OutlineWriter {
 public:
  Outline write(const llvm::Module& module) && {
    for (const llvm::Function& function : module) {
      places_.try_emplace(&function, places_.size());
      for (const llvm::Argument& argument : function.args()) places_.try_emplace(&argument, places_.size());
      for (const llvm::BasicBlock& block : function) {
        places_.try_emplace(&block, places_.size());
        for (const Instruction& instruction : block) places_.try_emplace(&instruction, places_.size());
      }
    }
    is_complete_ = module.global_empty();
    for (const llvm::Function& function : module) add_function(function);
    if (is_complete_) outline_.form = content_hash({reinterpret_cast<char*>(words_.data()), words_.size_in_bytes()});
    return std::move(outline_);
  }

 private:
  template <typename... Words>
  void add(Words... words) {
    (words_.push_back(static_cast<uint64_t>(words)), ...);
  }

  template <typename Items>
  void add_list(const Items& items) {
    add(items.size());
    for (const auto item : items) add(item);
  }

  void add_type(const llvm::Type* type) {
    add(type->getTypeID(), type->getScalarSizeInBits(), type->getNumContainedTypes());
    if (const auto* vector = dyn_cast<llvm::FixedVectorType>(type)) add(vector->getNumElements());
    if (type->isArrayTy()) add(type->getArrayNumElements());
    for (const llvm::Type* part : type->subtypes()) add_type(part);
  }

  void add_attributes(const llvm::AttributeList& attributes) {
    add(attributes.getNumAttrSets());
    for (const unsigned index : attributes.indexes()) add_list(attributes.getAsString(index));
  }

  void add_function(const llvm::Function& function) {
    add_list(function.getName());
    add(function.getLinkage(), function.size());
    if (function.isIntrinsic()) return;
    add_type(function.getFunctionType());
    add_attributes(function.getAttributes());
    for (const llvm::BasicBlock& block : function) {
      for (const Instruction& instruction : block) add_instruction(instruction);
    }
  }

  void add_value(const llvm::Value* value) {
    add(value->getValueID());
    if (!isa<llvm::Constant>(value) || isa<llvm::Function>(value)) {
      const auto place = places_.find(value);
      is_complete_ = is_complete_ && place != places_.end();
      if (is_complete_) add(place->second);
      return;
    }
    add_type(value->getType());
    if (const auto* integer = dyn_cast<llvm::ConstantInt>(value)) {
      add_list(llvm::ArrayRef(integer->getValue().getRawData(), integer->getValue().getNumWords()));
    } else if (const auto* real = dyn_cast<llvm::ConstantFP>(value)) {
      add(real->getValue().bitcastToAPInt().getZExtValue());
    } else if (const auto* data = dyn_cast<llvm::ConstantDataSequential>(value)) {
      for (const char letter : content_hash(data->getRawDataValues())) add(letter);
    } else if (const auto* aggregate = dyn_cast<llvm::ConstantAggregate>(value)) {
      for (const llvm::Value* element : aggregate->operand_values()) add_value(element);
    } else if (!isa<llvm::UndefValue, llvm::ConstantAggregateZero, llvm::ConstantPointerNull>(value)) {
      is_complete_ = false;
    }
  }

  void add_instruction(const Instruction& instruction) {
    ++outline_.instructions;
    add(instruction.getOpcode(), instruction.getRawSubclassOptionalData(), instruction.getNumOperands());
    add_type(instruction.getType());
    for (const llvm::Use& operand : instruction.operands()) {
      if (is_number(operand)) {
        outline_.numbers.push_back(cast<llvm::ConstantInt>(operand)->getSExtValue());
        add(-1);
      } else {
        add_value(operand);
      }
    }
    llvm::SmallVector<std::pair<unsigned, llvm::MDNode*>> notes;
    instruction.getAllMetadata(notes);
    add(notes.size());
    for (const auto& [kind, note] : notes) {
      add(kind);
      // These two change no result.
      is_complete_ = is_complete_ && (kind == llvm::LLVMContext::MD_prof || kind == llvm::LLVMContext::MD_nontemporal);
    }
    add_details(instruction);
  }

  /// What an instruction holds besides its operands.
  void add_details(const Instruction& instruction) {
    if (const auto* load = dyn_cast<llvm::LoadInst>(&instruction)) {
      add(load->getAlign().value(), load->isVolatile(), load->getOrdering());
    } else if (const auto* store = dyn_cast<llvm::StoreInst>(&instruction)) {
      add(store->getAlign().value(), store->isVolatile(), store->getOrdering());
    } else if (const auto* slot = dyn_cast<llvm::AllocaInst>(&instruction)) {
      add(slot->getAlign().value());
      add_type(slot->getAllocatedType());
    } else if (const auto* address = dyn_cast<llvm::GetElementPtrInst>(&instruction)) {
      add_type(address->getSourceElementType());
    } else if (const auto* comparison = dyn_cast<llvm::CmpInst>(&instruction)) {
      add(comparison->getPredicate());
    } else if (const auto* shuffle = dyn_cast<llvm::ShuffleVectorInst>(&instruction)) {
      add_list(shuffle->getShuffleMask());
    } else if (const auto* phi = dyn_cast<llvm::PHINode>(&instruction)) {
      for (const llvm::BasicBlock* source : phi->blocks()) add_value(source);
    } else if (const auto* call = dyn_cast<llvm::CallInst>(&instruction)) {
      add(call->getCallingConv(), call->getTailCallKind());
      add_attributes(call->getAttributes());
    } else if (!isa<llvm::BinaryOperator, llvm::UnaryOperator, llvm::CastInst, llvm::SelectInst, llvm::FreezeInst,
                    llvm::InsertElementInst, llvm::ExtractElementInst, llvm::BranchInst, llvm::ReturnInst>(
                   instruction)) {
      is_complete_ = false;
    }
  }

  llvm::DenseMap<const llvm::Value*, unsigned> places_;
  llvm::SmallVector<uint64_t, 0> words_;
  bool is_complete_ = true;
  Outline outline_;
};

/// The values that one integer has in each of the kernels that share code.
using Column = std::vector<int64_t>;

class Sharer {
 public:
  Sharer(llvm::Module& module, std::span<const Outline* const> outlines) : module_(module), outlines_(outlines) {}

  std::vector<std::vector<int64_t>> run() {
    std::vector<llvm::Use*> numbers;
    for (llvm::Function& function : module_) {
      for (llvm::BasicBlock& block : function) {
        for (Instruction& instruction : block) {
          for (llvm::Use& operand : instruction.operands()) {
            if (is_number(operand)) numbers.push_back(&operand);
          }
        }
      }
    }
    ensure(numbers.size() == outlines_.front()->numbers.size(), "shared code has the form of its outlines");
    for (size_t k = 0; k < numbers.size(); ++k) {
      llvm::Use& operand = *numbers[k];
      operand.set(value_of(mapped(outlines_, [&](const Outline* outline) { return outline->numbers[k]; }),
                           operand->getType(), *cast<Instruction>(operand.getUser())->getFunction()));
    }
    for (llvm::Function& function : module_) {
      if (!function.isDeclaration()) fold(function);
    }
    return fill_tables();
  }

 private:
  /// A constant, or else a placeholder for a parameter.
  llvm::Value* value_of(const Column& column, llvm::Type* type, llvm::Function& function) {
    if (all_of(column, [&](int64_t each) { return each == column.front(); }))
      return llvm::ConstantInt::getSigned(type, column.front());
    Instruction*& placeholder = placeholders_[{&function, type, column}];
    if (placeholder == nullptr) {
      placeholder = new llvm::FreezeInst(llvm::PoisonValue::get(type), "", function.getEntryBlock().begin());
      columns_.insert({placeholder, column});
    }
    return placeholder;
  }

  /// For each kernel, the result of integer arithmetic on constants and parameters.
  std::optional<Column> evaluate(Instruction& instruction) const {
    const auto is_known = [&](llvm::Value* value) {
      return isa<llvm::ConstantInt, llvm::Function>(value) || columns_.contains(value);
    };
    if (!instruction.getType()->isIntegerTy() || instruction.getType()->getIntegerBitWidth() > 64 ||
        !isa<llvm::BinaryOperator, llvm::ICmpInst, llvm::SelectInst, llvm::CastInst, llvm::FreezeInst,
             llvm::MinMaxIntrinsic>(instruction) ||
        !llvm::all_of(instruction.operand_values(), is_known)) {
      return std::nullopt;
    }
    Column results;
    for (size_t k = 0; k < outlines_.size(); ++k) {
      llvm::SmallVector<llvm::Constant*, 3> operands;
      for (llvm::Value* operand : instruction.operand_values()) {
        const auto column = columns_.find(operand);
        operands.push_back(column == columns_.end()
                               ? cast<llvm::Constant>(operand)
                               : llvm::ConstantInt::getSigned(operand->getType(), column->second[k]));
      }
      const auto* result = llvm::dyn_cast_or_null<llvm::ConstantInt>(
          llvm::ConstantFoldInstOperands(&instruction, operands, module_.getDataLayout()));
      if (result == nullptr) return std::nullopt;
      results.push_back(result->getSExtValue());
    }
    return results;
  }

  /// Does beforehand what depends on the numbers alone, and drops the code that none of the kernels reaches.
  void fold(llvm::Function& function) {
    for (llvm::BasicBlock* block : llvm::ReversePostOrderTraversal(&function)) {
      for (Instruction& instruction : llvm::make_early_inc_range(*block)) {
        const auto column = evaluate(instruction);
        if (!column) continue;
        instruction.replaceAllUsesWith(value_of(*column, instruction.getType(), function));
        instruction.eraseFromParent();
      }
    }
    llvm::removeUnreachableBlocks(function);
  }

  std::vector<std::vector<int64_t>> fill_tables() {
    std::vector<std::vector<int64_t>> tables(outlines_.size());
    const auto count = llvm::count_if(columns_, [](const auto& entry) { return !entry.first->use_empty(); });
    llvm::Type* word = llvm::Type::getInt64Ty(module_.getContext());
    llvm::GlobalVariable* table = nullptr;
    if (count > 0) {
      auto* type = llvm::ArrayType::get(word, count);
      table = cast<llvm::GlobalVariable>(module_.getOrInsertGlobal(kParameterTable, type));
      table->setInitializer(llvm::Constant::getNullValue(type));
      table->setExternallyInitialized(true);
      table->setDSOLocal(true);
    }
    for (const auto& [value, column] : columns_) {
      auto* placeholder = cast<Instruction>(value);
      if (!placeholder->use_empty()) {
        llvm::IRBuilder<> builder(placeholder);
        auto* load = builder.CreateLoad(word, builder.CreateConstInBoundsGEP1_64(word, table, tables.front().size()));
        // So it is read again when registers are short, and not spilled.
        load->setMetadata(llvm::LLVMContext::MD_invariant_load, llvm::MDNode::get(module_.getContext(), {}));
        placeholder->replaceAllUsesWith(builder.CreateTrunc(load, placeholder->getType()));
        for (size_t k = 0; k < tables.size(); ++k) tables[k].push_back(column[k]);
      }
      placeholder->eraseFromParent();
    }
    return tables;
  }

  llvm::Module& module_;
  std::span<const Outline* const> outlines_;
  std::map<std::tuple<llvm::Function*, llvm::Type*, Column>, Instruction*> placeholders_;
  llvm::MapVector<llvm::Value*, Column> columns_;  // by placeholder
};

}  // namespace

Outline outline_of(const llvm::Module& module) { return OutlineWriter().write(module); }

std::vector<std::vector<int64_t>> share_among(llvm::Module& module, std::span<const Outline* const> outlines) {
  return Sharer(module, outlines).run();
}

}  // namespace symfuse::codegen::cpu
