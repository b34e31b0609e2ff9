// takt's side of compare_tokenizers.py.
//
// Reads texts from standard input, each as its length in bytes, a line break and the bytes. Answers
// each with a line (the nanoseconds of CPU time that encoding took, the length of the decoded text,
// and the ids), and the decoded text.

#include <cstdint>
#include <ctime>
#include <iostream>
#include <string>

#include "takt/text/tokenizer.h"

namespace {

int64_t cpu_nanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return (now.tv_sec * 1'000'000'000) + now.tv_nsec;
}

takt::Status run(const char* path) {
  TAKT_ASSIGN_OR_RETURN(const auto tokenizer, takt::Tokenizer::load(path));
  for (size_t bytes = 0; std::cin >> bytes;) {
    std::string text(bytes, '\0');
    std::cin.ignore().read(text.data(), std::ssize(text));
    const int64_t start = cpu_nanoseconds();
    TAKT_ASSIGN_OR_RETURN(const auto tokens, tokenizer->encode(text, true));
    const int64_t elapsed = cpu_nanoseconds() - start;
    const std::string decoded = tokenizer->decode(tokens, true);
    std::cout << elapsed << ' ' << decoded.size();
    for (const takt::TokenId token : tokens) std::cout << ' ' << token;
    std::cout << '\n' << decoded;
  }
  return {};
}

}  // namespace

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  std::cin.tie(nullptr);
  const takt::Status status =
      argc == 2 ? run(argv[1]) : takt::invalid_argument("usage: tokenizer_bench TOKENIZER_JSON");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
