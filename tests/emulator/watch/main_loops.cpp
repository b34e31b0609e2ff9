#include "watch/main_loops.h"

#include <algorithm>
#include <map>

namespace takt::emulator {
namespace {

using Graph = std::vector<std::vector<uint32_t>>;

Graph find_successors(const Program& program) {
  Graph successors(program.instructions.size());
  for (uint32_t pc = 0; pc + 1 < successors.size(); ++pc) {
    const Instruction& instruction = program.instructions[pc];
    const std::string_view opcode = program.origins[pc].opcode;
    const bool jumps = instruction.target != 0;
    const bool leaves = jumps || opcode == "ret" || opcode == "exit" || opcode == "trap";
    const bool is_guarded = instruction.guard.index != kTrue.index || instruction.guard.flip != 0;
    if (jumps) successors[pc].push_back(instruction.target);
    if (!leaves || is_guarded) successors[pc].push_back(pc + 1);
  }
  return successors;
}

// For the head of each loop, the instructions that go back to it. nvcc moves rare paths out of
// line, so a jump to a lower address need not close a loop: it must go to a node still on the walk.
std::map<uint32_t, std::vector<uint32_t>> find_back_edges(Graph successors) {
  enum class State : uint8_t { kNew, kOnWalk, kDone };
  std::vector<State> states(successors.size(), State::kNew);
  std::map<uint32_t, std::vector<uint32_t>> tails;
  for (std::vector<uint32_t> walk = {0}; !walk.empty();) {
    const uint32_t pc = walk.back();
    states[pc] = successors[pc].empty() ? State::kDone : State::kOnWalk;
    if (successors[pc].empty()) {
      walk.pop_back();
      continue;
    }
    const uint32_t next = successors[pc].back();
    successors[pc].pop_back();
    if (states[next] == State::kOnWalk) tails[next].push_back(pc);
    if (states[next] == State::kNew) walk.push_back(next);
  }
  return tails;
}

// All that reaches a tail without passing the head.
std::vector<bool> find_body(const Graph& predecessors, uint32_t head, std::vector<uint32_t> left) {
  std::vector<bool> body(predecessors.size());
  body[head] = true;
  while (!left.empty()) {
    const uint32_t pc = left.back();
    left.pop_back();
    if (body[pc]) continue;
    body[pc] = true;
    left.insert(left.end(), predecessors[pc].begin(), predecessors[pc].end());
  }
  return body;
}

bool multiplies(const Program& program, const std::vector<bool>& body) {
  for (size_t pc = 0; pc < body.size(); ++pc) {
    const std::string_view opcode = program.origins[pc].opcode;
    if (body[pc] && (opcode.starts_with("mma") || opcode.starts_with("wgmma.mma"))) return true;
  }
  return false;
}

}  // namespace

std::vector<bool> find_main_loops(const Program& program) {
  const Graph successors = find_successors(program);
  Graph predecessors(successors.size());
  for (uint32_t pc = 0; pc < successors.size(); ++pc) {
    for (const uint32_t next : successors[pc]) predecessors[next].push_back(pc);
  }
  std::map<uint32_t, std::vector<bool>> bodies;
  for (const auto& [head, tails] : find_back_edges(successors)) {
    std::vector<bool> body = find_body(predecessors, head, tails);
    if (multiplies(program, body)) bodies[head] = std::move(body);
  }
  std::vector<bool> inside(successors.size());
  for (const auto& loop : bodies) {
    const auto is_within = [&](const auto& other) {
      return other.first != loop.first && loop.second[other.first];
    };
    if (std::ranges::any_of(bodies, is_within)) continue;
    for (size_t pc = 0; pc < inside.size(); ++pc) inside[pc] = inside[pc] || loop.second[pc];
  }
  return inside;
}

}  // namespace takt::emulator
