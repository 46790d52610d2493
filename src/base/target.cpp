#include "base/target.h"

#include <array>

#ifdef __x86_64__
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

#include "base/algorithm.h"
#include "base/error.h"
#include "base/system.h"

namespace symfuse {
namespace {

struct NamedTarget {
  std::string_view name;
  Target target;
};

// In the order of InstructionSet.
constexpr std::array<NamedTarget, 4> kTargets = {{
    {"x86-64", {InstructionSet::X86Baseline, 16, 16, false, false}},
    {"avx2", {InstructionSet::Avx2, 32, 16, true, false}},
    {"avx512", {InstructionSet::Avx512, 64, 32, true, true}},
    {"neon", {InstructionSet::Neon, 16, 32, true, false}},
}};

// In the order of Feature.
constexpr std::array<std::string_view, 4> kFeatureNames = {"+avxvnni", "+avx512vnni", "+dotprod", "+avx512bf16"};

#if defined(__x86_64__)
bool has_ecx_bits(unsigned leaf, unsigned bits) {
  unsigned ecx = 0;
  unsigned unused = 0;
  return __get_cpuid(leaf, &unused, &unused, &ecx, &unused) != 0 && (ecx & bits) == bits;
}

/// "avx2" and "avx512" stand for the levels x86-64-v3 and x86-64-v4.
InstructionSet best_instruction_set() {
  __builtin_cpu_init();
  const bool level3 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                      __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2") &&
                      has_ecx_bits(1, bit_F16C | bit_MOVBE) && has_ecx_bits(0x80000001, bit_LZCNT);
  if (!level3) return InstructionSet::X86Baseline;
  const bool level4 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512cd") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
  return level4 ? InstructionSet::Avx512 : InstructionSet::Avx2;
}

Features detect_features() {
  Features features;
  unsigned eax = 0;
  unsigned unused = 0;
  const InstructionSet best = best_instruction_set();
  if (best >= InstructionSet::Avx2 && __get_cpuid_count(7, 1, &eax, &unused, &unused, &unused) != 0 &&
      (eax & bit_AVXVNNI) != 0) {
    features.add(Feature::AvxVnni);
  }
  if (best == InstructionSet::Avx512 && __builtin_cpu_supports("avx512vnni")) features.add(Feature::Avx512Vnni);
  if (best == InstructionSet::Avx512 && __builtin_cpu_supports("avx512bf16")) features.add(Feature::Avx512Bf16);
  return features;
}
#elif defined(__aarch64__)
InstructionSet best_instruction_set() { return InstructionSet::Neon; }

Features detect_features() {
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0 ? Features{Feature::ArmDotProduct} : Features{};
}
#else
#error "symfuse runs on x86-64 and AArch64"
#endif

Target detect_host() {
  Target target = kTargets[static_cast<size_t>(best_instruction_set())].target;
  target.features = detect_features();
  // Virtual machines report no caches at times, or absurd ones.
  const auto detect = [](int64_t& bytes, int level, int64_t least, int64_t most) {
    const int64_t found = data_cache_bytes(level);
    if (found >= least && found <= most) bytes = found;
  };
  detect(target.l1_bytes, 1, 16 << 10, 256 << 10);
  detect(target.l2_bytes, 2, 128 << 10, 32 << 20);
  detect(target.l3_bytes, 3, 1 << 20, 1 << 30);
  return target;
}

}  // namespace

std::string_view to_string(InstructionSet instruction_set) {
  return kTargets[static_cast<size_t>(instruction_set)].name;
}

std::string to_string(Features features) {
  const auto present = filtered(iota_range(0, count_of(kFeatureNames)),
                                [&](int k) { return features.covers({static_cast<Feature>(k)}); });
  return join(present, ",", [](int k) { return kFeatureNames[k]; });
}

Target Target::with_features(Features only) const {
  Target target = *this;
  target.features = only;
  return target;
}

Target host_target() {
  static const Target host = detect_host();
  return host;
}

Target target_named(std::string_view name) {
  for (const NamedTarget& known : kTargets) {
    if (known.name != name) continue;
    const Target host = host_target();
    if (known.target.instruction_set == host.instruction_set) return host;
    Target target = known.target;
    target.l1_bytes = host.l1_bytes;
    target.l2_bytes = host.l2_bytes;
    target.l3_bytes = host.l3_bytes;
    return target;
  }
  fail(ErrorCode::InvalidArgument, "unknown instruction set '{}': expected one of {}", name,
       join(kTargets, ", ", [](const NamedTarget& known) { return known.name; }));
}

bool host_can_run(InstructionSet instruction_set) {
  const InstructionSet best = host_target().instruction_set;
  return best == InstructionSet::Neon ? instruction_set == best : instruction_set <= best;
}

}  // namespace symfuse
