#pragma once

#include "kernels/cuda/gemm_epilogue.cuh"
#include "kernels/cuda/gemm_pipeline.cuh"
#include "kernels/cuda/gemm_split.cuh"

namespace takt::cuda {

// What one block of a GEMM does. Its consumer warpgroups come first, and then its producer.
template <typename Tile>
class GemmBlock {
 public:
  // Two consumers need the registers of a whole producer warpgroup. One does not.
  static constexpr bool kTradesRegisters = Tile::kWarpgroups == 2;
  static constexpr int kConsumers = Tile::kWarpgroups * kWarpgroupThreads;
  static constexpr int kThreads = kConsumers + (kTradesRegisters ? kWarpgroupThreads : kWarpSize);

  static constexpr bool kHasBoxes = stores_by_tma(Tile::kTokens, Epilogue::kBf16);
  static constexpr int kSharedBytes = kSwizzleAtomBytes + GemmPipeline<Tile>::kBytes +
                                      (kHasBoxes ? Tile::kWarpgroups * BoxWriter::kBytes : 0);
  static_assert(kSharedBytes <= 227 * 1024);

  __device__ static void run(const GemmArguments& arguments) {
    let_next_kernel_start();
    const uint32_t shared = aligned_shared_memory();
    GemmPipeline<Tile> pipeline(shared, arguments);
    const int warp = warp_index();
    if (warp >= Tile::kWarpgroups * kWarpgroupWarps) {
      if constexpr (kTradesRegisters) release_registers<kProducerRegisters>();
      if (thread_index() == kConsumers) pipeline.produce();
    } else {
      if constexpr (kTradesRegisters) claim_registers<kConsumerRegisters>();
      const int warpgroup = Tile::kWarpgroups == 1 ? 0 : warp / kWarpgroupWarps;
      const uint32_t boxes = shared + GemmPipeline<Tile>::kBytes + (warpgroup * BoxWriter::kBytes);
      consume(arguments, pipeline, BoxWriter(boxes, warpgroup), warpgroup);
    }
  }

 private:
  // The block starts with 168 registers a thread, and 128 accumulators leave a consumer short.
  static constexpr int kProducerRegisters = 40;
  static constexpr int kConsumerRegisters = 232;
  static_assert(kProducerRegisters + (2 * kConsumerRegisters) == 3 * 168);

  __device__ static void consume(const GemmArguments& arguments, GemmPipeline<Tile>& pipeline,
                                 BoxWriter writer, int warpgroup) {
    wait_for_previous_kernel();
    for_each_unit<Tile>(arguments, [&](const Unit& unit, bool /*is_first*/) {
      const int row = unit.weight_row + (warpgroup * kWgmmaRows);
      // The bias arrives during the product, unless that leaves it no registers.
      constexpr bool kIsCrowded = Tile::kFp8 && Tile::kTokens == kMaxTileTokens;
      std::array<float, 2> bias{};
      if constexpr (!kIsCrowded) bias = load_bias(arguments, row);
      auto sums = pipeline.consume(unit, warpgroup);
      if constexpr (kIsCrowded) bias = load_bias(arguments, row);
      if (row >= arguments.shape.weight_rows) return;
      if (unit.split_tile >= 0 && !gather_splits<Tile>(sums, arguments, unit, warpgroup)) return;
      scale_and_shift<Tile>(sums, arguments, unit.token, bias);
      if (arguments.epilogue == Epilogue::kBf16) {
        store<Epilogue::kBf16>(sums, arguments, writer, row, unit.token);
      } else if (arguments.epilogue == Epilogue::kFloat) {
        store<Epilogue::kFloat>(sums, arguments, writer, row, unit.token);
      } else {
        store<Epilogue::kSwiGlu>(sums, arguments, writer, row, unit.token);
      }
    });
    if constexpr (kHasBoxes) BoxWriter::finish();
  }

  template <Epilogue kEpilogue>
  __device__ static void store(const Tile::Sums& sums, const GemmArguments& arguments,
                               BoxWriter& writer, int row, int token) {
    if constexpr (stores_by_tma(Tile::kTokens, kEpilogue)) {
      writer.write<kEpilogue>(sums, arguments, row, token);
    } else {
      store_directly<kEpilogue>(sums, arguments.out, row, token);
    }
  }
};

}  // namespace takt::cuda
