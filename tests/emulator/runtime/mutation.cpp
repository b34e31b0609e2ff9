#include "runtime/mutation.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <fstream>

#include "fault.h"
#include "machine/state.h"

namespace takt::emulator {
namespace {

using Site = Mutations::Site;

constexpr auto kSynchronising = std::to_array<std::string_view>(
    {"bar.", "barrier.", "fence.", "membar.", "griddepcontrol.wait", "mbarrier.arrive",
     "mbarrier.try_wait", "mbarrier.test_wait", "cp.async.wait", "cp.async.bulk.wait",
     "cp.async.mbarrier", "wgmma.wait", "wgmma.fence"});

std::vector<Site> find_sites(const Program& program) {
  std::vector<Site> sites;
  std::map<std::string_view, int> counts;
  for (uint32_t pc = 0; pc < program.origins.size(); ++pc) {
    const Origin& origin = program.origins[pc];
    const auto begins_it = [&](std::string_view start) { return origin.opcode.starts_with(start); };
    if (std::ranges::none_of(kSynchronising, begins_it)) continue;
    if (!sites.empty()) {
      const std::string_view last = program.origins[sites.back().begin].text;
      const bool is_same = sites.back().end == pc && last.data() == origin.text.data();
      if (is_same) ++sites.back().end;
      // A loop's further polls belong to the first, and never run once that always succeeds.
      const std::string_view through_address = origin.text.substr(0, origin.text.find(']') + 1);
      if (is_same || (begins_it("mbarrier.try_wait") && last.starts_with(through_address)))
        continue;
    }
    sites.push_back({pc, pc + 1, text(origin.opcode, "\t", ++counts[origin.opcode])});
  }
  return sites;
}

class Nothing final : public Operation {
 public:
  explicit Nothing(Predicate verdict) : verdict_(verdict) {}
  Flow execute(Warp& warp, LaneMask lanes) const override {
    warp.write(verdict_, kAllLanes, lanes);
    return Flow::kNext;
  }

 private:
  Predicate verdict_;
};

// Finds the most times that any one warp of a block executes an operation.
class Counted final : public Operation {
 public:
  Counted(std::unique_ptr<Operation> inner, uint32_t& most)
      : inner_(std::move(inner)), most_(&most) {}
  Flow execute(Warp& warp, LaneMask lanes) const override {
    const Flow flow = inner_->execute(warp, lanes);
    if (flow != Flow::kRetry) {
      *most_ = std::max(*most_, ++counts_[{warp.cluster->number, warp.number}]);
    }
    return flow;
  }

 private:
  std::unique_ptr<Operation> inner_;
  uint32_t* most_;
  mutable std::map<std::pair<uint32_t, uint32_t>, uint32_t> counts_;
};

// What `work` returns, or "!" and its fault. Whatever it does to memory is lost.
std::string in_child(const std::function<std::string()>& work) {
  std::array<int, 2> ends{};
  const pid_t child = pipe2(ends.data(), O_CLOEXEC) == 0 ? fork() : -1;
  if (child < 0) fail(cudaErrorOperatingSystem, "cannot start a process for a mutant");
  std::string answer;
  if (child == 0) {
    try {
      answer = work();
    } catch (const Fault& fault) {
      answer = text("!", fault.what());
    }
    std::_Exit(write(ends[1], answer.data(), answer.size()) == std::ssize(answer) ? 0 : 1);
  }
  close(ends[1]);
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0; (count = read(ends[0], buffer.data(), buffer.size())) != 0;) {
    if (count > 0) answer.append(buffer.data(), count);
    if (count < 0 && errno != EINTR) break;
  }
  close(ends[0]);
  int status = -1;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (status != 0) fail(cudaErrorOperatingSystem, "the process for a mutant crashed");
  return answer;
}

// A digit for each site: 0 if no warp executes it, 1 for once, and up to 4 for more often.
std::string find_coverage(Program& program, const std::vector<Site>& sites,
                          const std::function<void()>& run) {
  return in_child([&] {
    std::vector<uint32_t> counts(sites.size());
    for (size_t i = 0; i < sites.size(); ++i) {
      std::unique_ptr<Operation>& operation = program.instructions[sites[i].begin].operation;
      operation = std::make_unique<Counted>(std::move(operation), counts[i]);
    }
    run();
    std::string digits;
    for (const uint32_t count : counts) digits += text(std::min<int>(std::bit_width(count), 4));
    return digits;
  });
}

// The first line of the fault, or nothing.
std::string run_without(Program& program, const Site& site, const std::function<void()>& run) {
  std::string fault = in_child([&] {
    for (uint32_t pc = site.begin; pc < site.end; ++pc) {
      program.instructions[pc].operation = std::make_unique<Nothing>(program.origins[pc].verdict);
    }
    run();
    return std::string();
  });
  const std::string preamble = text("!kernel ", program.name, ": ");
  if (fault.starts_with(preamble)) fault.erase(0, preamble.size());
  return fault.substr(0, fault.find('\n'));
}

void record(const std::string& path, const Program& program, const Site& site,
            std::string_view outcome) {
  std::ofstream file(path, std::ios::app);
  file << text(program.symbol, "\t", program.name, "\t", site.name, "\t",
               program.origins[site.begin].line, "\t", outcome, "\n")
       << std::flush;
  if (!file) fail(cudaErrorOperatingSystem, "cannot write to ", path);
}

}  // namespace

void Mutations::try_all(const std::string& report_path, Program& program,
                        const std::string& circumstances, const std::function<void()>& run) {
  const auto [entry, is_new] = sites_.try_emplace(&program);
  std::vector<Site>& sites = entry->second;
  if (is_new) {
    sites = find_sites(program);
    for (const Site& site : sites) record(report_path, program, site, "found\t");
  }
  if (std::ranges::all_of(sites, &Site::is_caught)) return;
  const std::string coverage = find_coverage(program, sites, run);
  if (coverage.starts_with('!')) return;  // the launch faults as it is
  std::string reached;
  for (const char digit : coverage) reached += digit == '0' ? '0' : '1';
  for (size_t i = 0; i < sites.size(); ++i) {
    Site& site = sites[i];
    if (site.is_caught || coverage[i] == '0') continue;
    if (!site.survived.insert(circumstances + reached + coverage[i]).second) continue;
    const std::string fault = run_without(program, site, run);
    site.is_caught = !fault.empty();
    record(report_path, program, site, site.is_caught ? "caught\t" + fault : "survived\t");
  }
}

}  // namespace takt::emulator
