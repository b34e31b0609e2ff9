#include "isa/special_registers.h"

#include <utility>

#include "machine/state.h"

namespace takt::emulator {
namespace {

const Launch& launch(const Warp& warp) { return *warp.cluster->launch; }

uint32_t thread_index(const Warp& warp, int lane, int axis) {
  const Extent& block = launch(warp).block;
  uint32_t index = (warp.index * kWarpSize) + static_cast<uint32_t>(lane);
  for (int inner = 0; inner < axis; ++inner) index /= block[inner];
  return index % block[axis];
}

uint32_t multiprocessor(const Warp& warp, int /*lane*/, int /*axis*/) {
  const Extent& index = warp.block->index;
  const Extent& grid = launch(warp).grid;
  return (index[0] + (grid[0] * (index[1] + (grid[1] * index[2])))) % launch(warp).multiprocessors;
}

constexpr auto kRegisters = std::to_array<std::pair<std::string_view, SpecialRegister::Read>>({
    {"%tid", thread_index},
    {"%ntid", [](const Warp& w, int, int axis) { return launch(w).block[axis]; }},
    {"%ctaid", [](const Warp& w, int, int axis) { return w.block->index[axis]; }},
    {"%nctaid", [](const Warp& w, int, int axis) { return launch(w).grid[axis]; }},
    {"%clusterid",
     [](const Warp& w, int, int axis) { return w.block->index[axis] / launch(w).cluster[axis]; }},
    {"%nclusterid",
     [](const Warp& w, int, int axis) { return launch(w).grid[axis] / launch(w).cluster[axis]; }},
    {"%cluster_ctaid",
     [](const Warp& w, int, int axis) { return w.block->index[axis] % launch(w).cluster[axis]; }},
    {"%cluster_nctaid", [](const Warp& w, int, int axis) { return launch(w).cluster[axis]; }},
    {"%cluster_ctarank", [](const Warp& w, int, int) { return w.block->rank; }},
    {"%cluster_nctarank",
     [](const Warp& w, int, int) { return static_cast<uint32_t>(w.cluster->blocks.size()); }},
    {"%warpid", [](const Warp& w, int, int) { return w.index; }},
    {"%laneid", [](const Warp&, int lane, int) { return static_cast<uint32_t>(lane); }},
    {"%lanemask_eq", [](const Warp&, int lane, int) { return 1U << lane; }},
    {"%lanemask_lt", [](const Warp&, int lane, int) { return (1U << lane) - 1; }},
    {"%lanemask_le", [](const Warp&, int lane, int) { return (2U << lane) - 1; }},
    {"%lanemask_ge", [](const Warp&, int lane, int) { return ~((1U << lane) - 1); }},
    {"%lanemask_gt", [](const Warp&, int lane, int) { return ~((2U << lane) - 1); }},
    {"%smid", multiprocessor},
    {"%nsmid", [](const Warp& w, int, int) { return launch(w).multiprocessors; }},
    {"%dynamic_smem_size", [](const Warp& w, int, int) { return launch(w).dynamic_shared_bytes; }},
    {"WARP_SZ", [](const Warp&, int, int) { return uint32_t{kWarpSize}; }},
});

}  // namespace

std::optional<SpecialRegister> find_special_register(std::string_view name) {
  int axis = 0;
  if (name.ends_with(".x") || name.ends_with(".y") || name.ends_with(".z")) {
    axis = name.back() - 'x';
    name.remove_suffix(2);
  }
  for (const auto& [spelling, read] : kRegisters) {
    if (spelling == name) return SpecialRegister{.read = read, .axis = axis};
  }
  return std::nullopt;
}

}  // namespace takt::emulator
