#include "machine/warp_turn.h"

#include <algorithm>
#include <cctype>

#include "fault.h"

namespace takt::emulator {
namespace {

constexpr uint32_t kNoPath = UINT32_MAX;

void sort_and_merge(std::vector<Path>& paths) {
  std::ranges::sort(paths, {}, &Path::pc);
  size_t kept = 0;
  for (const Path path : paths) {
    if (path.lanes == 0) continue;
    if (kept > 0 && paths[kept - 1].pc == path.pc) {
      paths[kept - 1].lanes |= path.lanes;
      paths[kept - 1].parked = false;
    } else {
      paths[kept++] = path;
    }
  }
  paths.resize(kept);
}

// Copies pass the hazard on instead of tripping it: nvcc moves accumulators between its virtual
// registers freely, and ptxas gives both names one register.
void track_accumulators(Warp& warp, const Origin& origin) {
  uint32_t group = 0;
  for (const uint32_t slot : origin.reads) group = std::max(group, warp.wgmma_group_of_slot[slot]);
  if (group > warp.wgmma_retired && !origin.is_copy) {
    undefined("reads the accumulator of a wgmma that wgmma.wait_group has not yet retired");
  }
  for (const uint32_t slot : origin.writes) warp.wgmma_group_of_slot[slot] = group;
}

void exit_lanes(Warp& warp, LaneMask lanes) {
  warp.live &= ~lanes;
  warp.cluster->changed = true;
  if (warp.live == 0) --warp.block->live_warps;
}

// Runs paths[index] until it stops, splits or may meet another. Returns whether the turn goes on.
bool run_path(Warp& warp, size_t index) {
  const Program& program = *warp.cluster->launch->program;
  const bool alone = warp.paths.size() == 1;
  const uint32_t next_path = index + 1 < warp.paths.size() ? warp.paths[index + 1].pc : kNoPath;
  Path& path = warp.paths[index];
  warp.converged = path.lanes;
  while (path.pc != next_path) {
    const Instruction& instruction = program.instructions[path.pc];
    const LaneMask lanes = path.lanes & warp.test(instruction.guard);
    if (lanes == 0) {
      ++path.pc;
      continue;
    }
    if (warp.wgmma_issued > warp.wgmma_retired) track_accumulators(warp, program.origins[path.pc]);
    warp.pc = path.pc;
    switch (instruction.operation->execute(warp, lanes)) {
      case Flow::kNext:
        ++path.pc;
        break;
      case Flow::kYield:
        ++path.pc;
        path.parked = true;
        // The other paths stay behind to reconverge, unless this one may be waiting for them.
        return warp.cluster->idle_rounds > 0;
      case Flow::kRetry:
        path.parked = true;
        return true;
      case Flow::kJump:
        if (lanes == path.lanes) {
          path.pc = instruction.target;
          if (alone) break;
          return true;
        }
        path = {path.pc + 1, path.lanes & ~lanes};
        warp.paths.push_back({instruction.target, lanes});
        return true;
      case Flow::kExit:
        path = {path.pc + 1, path.lanes & ~lanes};
        exit_lanes(warp, lanes);
        return true;
    }
  }
  return true;
}

}  // namespace

std::string on_one_line(std::string_view source) {
  constexpr size_t kLongest = 160;
  std::string line;
  for (const char c : source) {
    const bool blank = std::isspace(static_cast<unsigned char>(c)) != 0;
    if (!blank || !line.ends_with(' ')) line += blank ? ' ' : c;
  }
  return line.size() > kLongest ? line.substr(0, kLongest) + "..." : line;
}

void take_turn(Warp& warp) {
  for (Path& path : warp.paths) path.parked = false;
  for (bool goes_on = true; goes_on;) {
    const auto path = std::ranges::find(warp.paths, false, &Path::parked);
    if (path == warp.paths.end()) return;
    const auto index = static_cast<size_t>(path - warp.paths.begin());
    try {
      goes_on = run_path(warp, index);
    } catch (const Fault& fault) {
      fail(fault.code(), fault.what(), "\n  at ", describe(warp, warp.paths[index].pc));
    }
    if (warp.paths.size() > 1 || warp.live == 0) sort_and_merge(warp.paths);
  }
}

std::string describe(const Warp& warp, uint32_t pc) {
  return describe(*warp.cluster->launch, warp.cluster->number, warp.number, pc);
}

std::string describe(const Launch& launch, uint32_t cluster, uint32_t warp_number, uint32_t pc) {
  const Origin& origin = launch.program->origins[pc];
  const auto warps = static_cast<uint32_t>(round_up(volume(launch.block), kWarpSize) / kWarpSize);
  const Extent block = launch.block_index(cluster, warp_number / warps);
  return text("block (", block[0], ", ", block[1], ", ", block[2], ") warp ", warp_number % warps,
              ", PTX line ", origin.line, ": ", on_one_line(origin.text));
}

}  // namespace takt::emulator
