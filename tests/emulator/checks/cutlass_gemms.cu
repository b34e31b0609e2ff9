#include "checks/cutlass_gemms.h"
#ifdef __NVCC__  // CUTLASS's builders refuse other compilers, clang-tidy among them
#include <cutlass/cutlass.h>
#include <cutlass/gemm/device/gemm.h>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

namespace takt::emulator {
namespace {

using Element = cutlass::bfloat16_t;
using RowMajor = cutlass::layout::RowMajor;
using ColumnMajor = cutlass::layout::ColumnMajor;
using TensorOp = cutlass::arch::OpClassTensorOp;
constexpr int kAlignment = 8;

template <class T = Element>
const T* elements(const void* bits) {
  return static_cast<const T*>(bits);
}
Element* elements(uint16_t* bits) { return reinterpret_cast<Element*>(bits); }

// The main loop cannot expose a wrong swizzle, since TMA and wgmma would share the error. The
// epilogue can: it computes the swizzle in software, over the bytes of a row of EpilogueTile.
template <class Tile, class EpilogueTile, class Cluster, class LayoutA, class LayoutB,
          class MainSchedule, class EpilogueSchedule, class Input = Element>
struct HopperGemm {
  static constexpr int kInputAlignment = 16 / sizeof(Input);
  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      cutlass::arch::Sm90, TensorOp, Tile, Cluster, EpilogueTile, float, float, Element, RowMajor,
      kAlignment, Element, RowMajor, kAlignment, EpilogueSchedule>::CollectiveOp;
  using MainLoop = typename cutlass::gemm::collective::CollectiveBuilder<
      cutlass::arch::Sm90, TensorOp, Input, LayoutA, kInputAlignment, Input, LayoutB,
      kInputAlignment, float, Tile, Cluster, cutlass::gemm::collective::StageCount<3>,
      MainSchedule>::CollectiveOp;
  using Kernel =
      cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int>, MainLoop, Epilogue>;
  using Gemm = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;

  template <class Stride>
  static Stride packed(int64_t rows, int64_t columns) {
    Stride stride{};
    if constexpr (cute::is_static_v<decltype(cute::get<0>(Stride{}))>) {
      cute::get<1>(stride) = rows;
    } else {
      cute::get<0>(stride) = columns;
    }
    return stride;
  }

  static bool run(const GemmArguments& in) {
    const auto stride_out = packed<typename Kernel::StrideD>(in.m, in.n);
    const typename Gemm::Arguments arguments{
        cutlass::gemm::GemmUniversalMode::kGemm,
        {in.m, in.n, in.k},
        {elements<Input>(in.a), packed<typename Kernel::StrideA>(in.m, in.k), elements<Input>(in.b),
         packed<typename Kernel::StrideB>(in.n, in.k)},
        {{1.0F, 1.0F}, elements(in.addend), stride_out, elements(in.out), stride_out}};
    Gemm gemm;
    return Gemm::can_implement(arguments) == cutlass::Status::kSuccess &&
           gemm.run(arguments) == cutlass::Status::kSuccess;
  }
};

}  // namespace

bool cutlass_sm90_k_major(const GemmArguments& arguments) {
  using cute::_1, cute::_2, cute::_64, cute::_128;
  return HopperGemm<cute::Shape<_128, _128, _64>, cute::Shape<_128, _64>, cute::Shape<_2, _1, _1>,
                    RowMajor, ColumnMajor, cutlass::gemm::KernelTmaWarpSpecializedCooperative,
                    cutlass::epilogue::TmaWarpSpecializedCooperative>::run(arguments);
}

bool cutlass_sm90_mn_major(const GemmArguments& arguments) {
  using cute::_1, cute::_32, cute::_64, cute::_128;
  return HopperGemm<cute::Shape<_64, _128, _64>, cute::Shape<_64, _32>, cute::Shape<_1, _1, _1>,
                    ColumnMajor, RowMajor, cutlass::gemm::KernelTmaWarpSpecializedPingpong,
                    cutlass::epilogue::TmaWarpSpecialized>::run(arguments);
}

bool cutlass_sm90_fp8(const GemmArguments& arguments) {
  using cute::_1, cute::_2, cute::_32, cute::_128;
  return HopperGemm<cute::Shape<_128, _128, _128>, cute::Shape<_128, _32>, cute::Shape<_1, _2, _1>,
                    RowMajor, ColumnMajor, cutlass::gemm::KernelTmaWarpSpecializedCooperative,
                    cutlass::epilogue::TmaWarpSpecializedCooperative,
                    cutlass::float_e4m3_t>::run(arguments);
}

bool cutlass_sm80(const GemmArguments& in) {
  using cutlass::gemm::GemmShape;
  using Gemm =
      cutlass::gemm::device::Gemm<Element, RowMajor, Element, RowMajor, Element, RowMajor, float,
                                  TensorOp, cutlass::arch::Sm80, GemmShape<64, 64, 32>,
                                  GemmShape<32, 32, 32>, GemmShape<16, 8, 16>>;
  const Gemm::Arguments arguments({in.m, in.n, in.k}, {elements(in.a), in.k},
                                  {elements(in.b), in.n}, {elements(in.addend), in.n},
                                  {elements(in.out), in.n}, {1.0F, 1.0F});
  Gemm gemm;
  return Gemm::can_implement(arguments) == cutlass::Status::kSuccess &&
         gemm(arguments) == cutlass::Status::kSuccess;
}

}  // namespace takt::emulator
#endif
