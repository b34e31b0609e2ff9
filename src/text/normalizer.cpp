#include "normalizer.h"

#include <cstddef>

#include "nfc.h"

namespace takt {
namespace {

std::string apply_step(const Normalizer::Step& step, std::string_view text,
                       std::span<ByteRange> ranges) {
  using enum Normalizer::Kind;
  std::string out = step.kind == kPrepend ? step.to : std::string();
  size_t taken = 0;
  const auto take_until = [&](size_t end) {
    const std::string_view part = text.substr(taken, end - taken);
    taken = end;
    if (step.kind == kNfc) out += to_nfc(part);
    if (step.kind == kPrepend) out += part;
    if (step.kind == kReplace) out += replace_all(part, step.from, step.to);
    return out.size();
  };
  for (ByteRange& range : ranges) range = {take_until(range.begin), take_until(range.end)};
  take_until(text.size());
  return out;
}

}  // namespace

std::string Normalizer::apply(std::string_view text, std::span<ByteRange> ranges) const {
  std::string out(text);
  for (const Step& step : steps) out = apply_step(step, out, ranges);
  return out;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string out;
  out.reserve(text.size());
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    out.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  out += text;
  return out;
}

}  // namespace takt
