// The matrix instructions of one warp: mma, ldmatrix, stmatrix and movmatrix.

#include "isa/opcodes.h"
#include "isa/tensor_core.h"

namespace takt::emulator {
namespace {

// An 8x8 matrix of 16-bit values. In a register, four lanes hold each row, so the register's
// 128 bytes are the matrix in row-major order.
using Matrix = std::array<std::array<uint16_t, 8>, 8>;
constexpr uint32_t kRowBytes = 16;

Matrix& matrix_in(const Warp& warp, Register where) {
  return *reinterpret_cast<Matrix*>(warp.values<uint32_t>(where).data());
}

Matrix transposed(const Matrix& matrix) {
  Matrix result;
  for (size_t row = 0; row < 8; ++row) {
#pragma GCC unroll 8
    for (size_t column = 0; column < 8; ++column) result[column][row] = matrix[row][column];
  }
  return result;
}

// Lane 8i + r gives the address of row r of matrix i.
void decode_matrix_transfer(Decoder& decoder) {
  const bool loads = decoder.opcode() == "ldmatrix";
  decoder.require({"sync", "aligned", "m8n8", "b16"});
  decoder.take_one_of({"x1", "x2", "x4"});
  const bool transposes = decoder.take("trans");
  std::vector<Register> registers;
  if (loads) registers = decoder.destinations(kU32);
  const Address address = decoder.address(decoder.space());
  if (!loads) registers = decoder.sources(kU32);
  const LaneMask addressing = kAllLanes >> (kWarpSize - (registers.size() * 8));
  const Request request{kRowBytes, kRowBytes, loads ? Access::kRead : Access::kWrite};
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    if (!is_whole_warp(warp, lanes)) return Flow::kRetry;
    const Lanes<std::byte*> rows = locate(warp, addressing, address, request);
    // The lane that names a row is not the one that holds it, so the warp acts as one.
    warp.cluster->ordering->gather(warp, lanes);
    watch_lanes(warp, addressing, address, kRowBytes, {.access = request.access});
    warp.cluster->ordering->gather(warp, lanes);
    for (size_t i = 0; i < registers.size(); ++i) {
      Matrix& held = matrix_in(warp, registers[i]);
      if (loads) {
        for (size_t r = 0; r < 8; ++r) std::memcpy(&held[r], rows[(i * 8) + r], kRowBytes);
        if (transposes) held = transposed(held);
      } else {
        const Matrix matrix = transposes ? transposed(held) : held;
        for (size_t r = 0; r < 8; ++r) std::memcpy(rows[(i * 8) + r], &matrix[r], kRowBytes);
        warp.cluster->changed = true;
      }
    }
    return Flow::kNext;
  });
}

void decode_matrix_transpose(Decoder& decoder) {
  decoder.require({"sync", "aligned", "m8n8", "trans", "b16"});
  const Register out = decoder.destination(kU32);
  const Register in = decoder.source(kU32);
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    if (!is_whole_warp(warp, lanes)) return Flow::kRetry;
    matrix_in(warp, out) = transposed(matrix_in(warp, in));
    return Flow::kNext;
  });
}

// Register c of B is the matrix [column][k - 8c].
std::array<RawRow, kPanelColumns> gather_columns(const Warp& warp,
                                                 std::span<const Register> fragment) {
  std::array<RawRow, kPanelColumns> columns{};
  for (size_t i = 0; i < fragment.size(); ++i) {
    for (size_t column = 0; column < kPanelColumns; ++column) {
      std::memcpy(&columns[column][i * 8], &matrix_in(warp, fragment[i])[column], kRowBytes);
    }
  }
  return columns;
}

void decode_multiply(Decoder& decoder) {
  if (decoder.take_one_of({"m16n8k16", "m16n8k8"}).empty()) unsupported("this shape");
  decoder.require({"sync", "aligned", "row", "col", "f32", "f32"});
  const Type type = decoder.type();
  if (!type.is_half() || decoder.type().kind != type.kind) unsupported("this type");
  const std::vector<Register> d = decoder.destinations(kF32);
  const std::vector<Register> a = decoder.sources(kU32);
  const std::vector<Register> b = decoder.sources(kU32);
  const std::vector<Register> c = decoder.sources(kF32);
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    if (!is_whole_warp(warp, lanes)) return Flow::kRetry;
    watch_product(warp);
    if (warp.cluster->launch->settings.skips_products) return Flow::kNext;
    RowTile tile;
    Panel panel;
    prepare(gather_rows(warp, a).data(), type, tile);
    prepare(gather_columns(warp, b).data(), type, panel);
    std::array<Lanes<float>, 4> addend;  // d may be c in another order
    for (size_t i = 0; i < addend.size(); ++i) addend[i] = warp.values<float>(c[i]);
    for (size_t i = 0; i < addend.size(); ++i) warp.values<float>(d[i]) = addend[i];
    multiply_add(warp, tile, {&panel, 1}, d);
    return Flow::kNext;
  });
}

}  // namespace

bool decode_mma(Decoder& decoder) {
  return dispatch(decoder, {{"mma", decode_multiply},
                            {"ldmatrix", decode_matrix_transfer},
                            {"stmatrix", decode_matrix_transfer},
                            {"movmatrix", decode_matrix_transpose}});
}

}  // namespace takt::emulator
