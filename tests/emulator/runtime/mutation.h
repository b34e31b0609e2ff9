#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "machine/program.h"

namespace takt::emulator {

// Mutation testing of synchronisation. Before a launch runs, child processes run it with one
// barrier, wait or fence taken out, and a file records whether the emulator then faulted.
class Mutations {
 public:
  // `run` runs the launch, with the program as it then is. Launches that differ in `circumstances`
  // are tried apart, even if they execute the same.
  void try_all(const std::string& report_path, Program& program, const std::string& circumstances,
               const std::function<void()>& run);

  // One PTX instruction that synchronises.
  struct Site {
    uint32_t begin = 0;  // of its operations
    uint32_t end = 0;
    std::string name;  // its opcode, a tab, and its number among those with that opcode
    bool is_caught = false;
    std::set<std::string> survived;  // the kinds of launch
  };

 private:
  std::map<const Program*, std::vector<Site>> sites_;
};

}  // namespace takt::emulator
