#pragma once

#include <string>
#include <vector>

namespace takt {

// Gives the settings' flags one spelling: `--max_num_seqs` becomes `--max-num-seqs`, and a switch
// becomes `--KEY=true` or, from `--no-KEY`, `--KEY=false`. A switch takes the next argument only if
// that is a truth value, so the model may follow it.
std::vector<std::string> spell_out_flags(const std::vector<std::string>& arguments);

}  // namespace takt
