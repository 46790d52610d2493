#include "codegen/cpu/record_block.h"

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/Module.h>

#include <vector>

#include "base/algorithm.h"
#include "codegen/cpu/elementwise.h"
#include "codegen/cpu/function_builder.h"
#include "codegen/cpu/gemm_block.h"

namespace symfuse::codegen::cpu {
namespace {

using llvm::Value;
using schedule::kWordBytes;

/// The registers hold the sums of one part of a record. After each part they are scaled, and added to C in memory.
class RecordBlock {
 public:
  RecordBlock(FunctionBuilder& f, const Target& target, const MicrokernelRow& row, const schedule::RecordFormat& format,
              schedule::RegisterBlock block)
      : f_(f),
        target_(target),
        multiplier_(row.multiplier),
        format_(format),
        rows_(block.rows),
        vectors_(block.vectors),
        lanes_(target.float_lanes()),
        panel_vectors_(row.microkernel.block.vectors),
        width_(row.microkernel.panel_columns(target)),
        words_(llvm::FixedVectorType::get(f.getInt32Ty(), lanes_)),
        floats_(llvm::FixedVectorType::get(f.getFloatTy(), lanes_)) {}

  void emit() {
    f_.when(f_.CreateIsNull(f_.argument(kAccumulate)), [&] {
      for (int k = 0; k < rows_ * vectors_; ++k)
        f_.store_lanes(llvm::Constant::getNullValue(floats_), total_at(k / vectors_, k % vectors_));
    });
    f_.for_range(f_.integer(0), f_.argument(kDepth), 1, [&](Value* record) {
      record_ = at(f_.argument(kB), record, format_.panel_words(width_));
      Value* activations = at(f_.argument(kA), record, format_.row_words());
      prefetch();
      f_.for_range(f_.integer(0), f_.integer(format_.parts()), 1, [&](Value* part) {
        part_ = at(activations, part, format_.part_words());
        codes_ = at(record_, part, width_ * format_.code_words() / format_.parts());
        format_.quantizes() ? multiply_bytes() : multiply_floats();
      });
    });
    f_.CreateRetVoid();
  }

 private:
  Value* at(Value* base, Value* index, Value* stride) {
    return f_.CreateGEP(f_.getInt32Ty(), base, f_.CreateMul(index, stride));
  }
  Value* at(Value* base, Value* index, int64_t stride) { return at(base, index, f_.integer(stride)); }
  Value* at(Value* base, int64_t word) { return f_.CreateConstGEP1_64(f_.getInt32Ty(), base, word); }

  Value* total_at(int row, int vector) {
    Value* start = at(f_.argument(kC), f_.argument(kCRowStride), row);
    return at(at(start, f_.argument(kCPanelStride), vector / panel_vectors_),
              int64_t{vector % panel_vectors_} * lanes_);
  }
  Value* in_panel_of(int vector, Value* address) {
    return at(address, f_.argument(kBPanelStride), vector / panel_vectors_);
  }

  /// One word of a row, in all lanes.
  Value* activation(Value* start, int row, int word, llvm::Type* type) {
    Value* address = at(at(start, f_.argument(kARowStride), row), word);
    return f_.spread(f_.load_lanes(type, address), lanes_);
  }

  /// One vector of a row of the panel that has a number for each column.
  Value* columns(Value* row, int vector, DType type) {
    llvm::Type* element = register_type(f_.getContext(), type);
    Value* address =
        f_.CreateConstGEP1_64(element, in_panel_of(vector, row), int64_t{vector % panel_vectors_} * lanes_);
    return f_.load_lanes(llvm::FixedVectorType::get(element, lanes_), address);
  }

  Value* float_columns(int64_t word, int vector, DType type) {
    Value* numbers = columns(at(record_, word), vector, type);
    return type == DType::Float32 ? numbers
                                  : emit_elementwise(f_, target_, {ScalarOp::Cast, type, DType::Float32}, {numbers});
  }
  Value* scales(int vector) { return float_columns(format_.scales_at(width_), vector, format_.scales); }
  /// Null where the format has none.
  Value* zero_points(int vector) {
    return format_.zero_points ? float_columns(format_.zero_points_at(width_), vector, *format_.zero_points) : nullptr;
  }

  /// Weights are read once and in order, so memory has to be asked early. With several streams the hardware does
  /// better.
  void prefetch() {
    constexpr int64_t kBytesAhead = 2048;
    if (vectors_ > panel_vectors_) return;
    for (int64_t line = 0; line < format_.panel_words(width_) * kWordBytes; line += kCacheLine)
      f_.prefetch(f_.field_address(record_, kBytesAhead + line), 1);
  }

  /// Passes a vector through an empty piece of assembly. LLVM keeps those in order; left alone, it would reorder the
  /// sums and compute later steps early, until the registers spill.
  Value* pinned(Value* vector) {
    const char* constraint = target_.instruction_set == InstructionSet::Neon     ? "=w,0"
                             : target_.instruction_set == InstructionSet::Avx512 ? "=v,0"
                                                                                 : "=x,0";
    llvm::Type* type = vector->getType();
    return f_.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(type, {type}, false), "", constraint, true),
                         {vector});
  }

  Value* field_of(Value* words, int shift, uint32_t mask) { return f_.CreateAnd(f_.CreateLShr(words, shift), mask); }

  void add_to_total(int row, int vector, Value* sum, Value* scales) {
    Value* address = total_at(row, vector);
    f_.store_lanes(emit_fma(f_, target_, sum, scales, f_.load_lanes(floats_, address)), address);
  }

  void multiply_bytes() {
    const int bits = std::min(format_.bits(), multiplier_.code_bits);
    const int in_byte = 8 / format_.bits();
    const uint32_t mask = ((1U << bits) - 1) * 0x01010101U;
    for (int low_bit = 0; low_bit < format_.bits(); low_bit += bits) {
      std::vector<Value*> sums(static_cast<size_t>(rows_) * vectors_, llvm::Constant::getNullValue(words_));
      for (int word = 0; word < format_.byte_words(); ++word) {
        const auto codes = mapped(iota_range(0, vectors_), [&](int vector) {
          Value* words = columns(at(codes_, word / in_byte * width_), vector, DType::UInt32);
          return field_of(words, word % in_byte * format_.bits() + low_bit, mask);
        });
        for (int row = 0; row < rows_; ++row) {
          Value* bytes = activation(part_, row, word, f_.getInt32Ty());
          for (int vector = 0; vector < vectors_; ++vector) {
            Value*& sum = sums[row * vectors_ + vector];
            sum = pinned(multiplier_.multiply_add(f_, target_, bytes, codes[vector], sum));
          }
        }
      }
      scale_byte_sums(sums, low_bit);
    }
  }

  /// The lowest piece of the codes takes the zero points with it.
  void scale_byte_sums(const std::vector<Value*>& sums, int low_bit) {
    const auto factors = mapped(iota_range(0, vectors_), [&](int vector) { return scales(vector); });
    const auto zeros = mapped(iota_range(0, vectors_), [&](int vector) { return zero_points(vector); });
    for (int row = 0; row < rows_; ++row) {
      Value* scale = activation(part_, row, format_.byte_words(), f_.getFloatTy());
      Value* offset = activation(part_, row, format_.byte_words() + 1, f_.getFloatTy());
      for (int vector = 0; vector < vectors_; ++vector) {
        Value* sum = sums[row * vectors_ + vector];
        if (multiplier_.widen_short_sums != nullptr) sum = multiplier_.widen_short_sums(f_, sum);
        sum = f_.CreateSIToFP(f_.CreateShl(sum, low_bit), floats_);
        Value* shift = zeros[vector] != nullptr ? f_.CreateFMul(offset, zeros[vector]) : offset;
        add_to_total(row, vector, low_bit == 0 ? emit_fma(f_, target_, sum, scale, shift) : f_.CreateFMul(sum, scale),
                     factors[vector]);
      }
    }
  }

  void multiply_floats() {
    std::vector<llvm::AllocaInst*> sums(static_cast<size_t>(rows_) * vectors_);
    for (auto& sum : sums) sum = f_.variable(llvm::Constant::getNullValue(floats_));
    const auto zeros = mapped(iota_range(0, vectors_), [&](int vector) {
      return format_.zero_points ? zero_points(vector) : llvm::ConstantFP::get(floats_, format_.middle_code());
    });
    f_.for_range(f_.integer(0), f_.integer(format_.code_words()), 1, [&](Value* word) {
      Value* steps = at(part_, word, format_.codes_per_word());
      for (int code = 0; code < format_.codes_per_word(); ++code) {
        const auto weights = mapped(iota_range(0, vectors_), [&](int vector) {
          Value* words = columns(at(codes_, word, width_), vector, DType::UInt32);
          Value* codes = field_of(words, code * format_.bits(), (1U << format_.bits()) - 1);
          return f_.CreateFSub(f_.CreateSIToFP(codes, floats_), zeros[vector]);
        });
        for (int row = 0; row < rows_; ++row) {
          Value* x = activation(steps, row, code, f_.getFloatTy());
          for (int vector = 0; vector < vectors_; ++vector) {
            llvm::AllocaInst* sum = sums[row * vectors_ + vector];
            f_.CreateStore(pinned(multiplier_.multiply_add(f_, target_, x, weights[vector], f_.get(sum))), sum);
          }
        }
      }
    });
    for (int vector = 0; vector < vectors_; ++vector) {
      Value* factors = scales(vector);
      for (int row = 0; row < rows_; ++row) add_to_total(row, vector, f_.get(sums[row * vectors_ + vector]), factors);
    }
  }

  FunctionBuilder& f_;
  const Target& target_;
  const Multiplier& multiplier_;
  const schedule::RecordFormat& format_;
  int rows_;
  int vectors_;
  int lanes_;
  int panel_vectors_;
  int64_t width_;  // the columns of a panel
  llvm::Type* words_;
  llvm::Type* floats_;
  Value* record_ = nullptr;  // of the first panel
  Value* codes_ = nullptr;   // of the part at hand, in that record
  Value* part_ = nullptr;    // of the first row
};

}  // namespace

void emit_record_block(llvm::Module& module, const Target& target, const MicrokernelRow& row,
                       const schedule::RecordFormat& format, schedule::RegisterBlock block) {
  FunctionBuilder f(module, block_function(block.rows, block.vectors), block_parameters(module));
  if (row.features != Features())
    f.GetInsertBlock()->getParent()->addFnAttr("target-features", to_string(row.features));
  RecordBlock(f, target, row, format, block).emit();
}

}  // namespace symfuse::codegen::cpu
