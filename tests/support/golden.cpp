#include "tests/support/golden.h"

#include <fstream>
#include <sstream>
#include <stdexcept>

namespace takt {

Golden read_golden(const std::string& name) {
  const std::string path = "data/logits/" + name + ".golden";
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot open " + path + "; run the test in tests/");
  Golden golden;
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line);
    std::string kind;
    words >> kind;
    if (kind == "config") {
      std::getline(words, golden.configs.emplace_back());
    } else if (kind == "rope") {
      words >> golden.rope_scale;
      for (float frequency = 0; words >> frequency;) golden.rope_frequencies.push_back(frequency);
    } else if (kind == "tokens") {
      for (TokenId token = 0; words >> token;) golden.tokens.push_back(token);
    } else if (int32_t position = 0; kind == "logits" && words >> position) {
      for (GoldenLogit entry; words >> entry.token >> entry.logit >> entry.bf16_error;) {
        golden.logits[position].push_back(entry);
      }
    }
    if (!words.eof()) throw std::runtime_error(path + " has a malformed line");
  }
  return golden;
}

}  // namespace takt
