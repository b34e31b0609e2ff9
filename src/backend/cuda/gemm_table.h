#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/cuda/gemm_plan.h"
#include "takt/core/status.h"

namespace takt::cuda {

// Tilings that were measured to be the fastest on one kind of GPU. They overrule the cost model.
struct GemmTable {
  // Covers the token counts from first_tokens to shape.tokens.
  struct Entry {
    int32_t first_tokens = 0;
    GemmShape shape;
    GemmTiling tiling;
  };

  std::string device;  // as DeviceInfo names it
  std::vector<Entry> entries;

  // That of the first entry which covers the shape.
  std::optional<GemmTiling> find(const GemmShape& shape) const;
};

// docs/cuda-gemm.md describes the format.
std::string to_text(const GemmTable& table);
Result<GemmTable> parse_gemm_table(std::string_view text);
Result<GemmTable> read_gemm_table(const std::string& path);

}  // namespace takt::cuda
