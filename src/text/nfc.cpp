#include "nfc.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "takt/core/check.h"

namespace takt {
namespace {

using CodePoints = std::vector<utf8proc_int32_t>;

constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);

CodePoints decompose(std::string_view text) {
  CodePoints points;
  points.reserve(text.size());
  while (!text.empty()) {
    utf8proc_int32_t point = 0;
    const utf8proc_ssize_t length = utf8proc_iterate(
        reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &point);
    TAKT_CHECK(length > 0);
    text.remove_prefix(length);
    std::array<utf8proc_int32_t, 4> parts{};  // the longest canonical decomposition
    const utf8proc_ssize_t count =
        utf8proc_decompose_char(point, parts.data(), parts.size(), kOptions, nullptr);
    TAKT_CHECK(count > 0 && count <= std::ssize(parts));
    points.insert(points.end(), parts.begin(), parts.begin() + count);
  }
  return points;
}

// utf8proc_map() would do this by exchanging neighbours, which is quadratic in a run of marks.
void order_marks(CodePoints& points) {
  const auto combining_class = [](utf8proc_int32_t point) {
    return utf8proc_get_property(point)->combining_class;
  };
  for (auto run = points.begin(); run != points.end();) {
    const auto end = std::ranges::find(run, points.end(), 0, combining_class);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, combining_class);
    run = end == run ? end + 1 : end;
  }
}

std::string compose(CodePoints& points) {
  // Some versions of utf8proc swallow this vowel when it follows a syllable. It composes with
  // nothing, so each one can start a new stretch.
  constexpr utf8proc_int32_t kJungseongOYae = 0x11a7;
  std::string text;
  for (auto begin = points.begin(); begin != points.end();) {
    const auto end = std::find(begin + 1, points.end(), kJungseongOYae);
    const utf8proc_ssize_t count = utf8proc_normalize_utf32(&*begin, end - begin, kOptions);
    TAKT_CHECK(count > 0);
    for (auto point = begin; point != begin + count; ++point) {
      std::array<utf8proc_uint8_t, 4> bytes{};
      text.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(*point, bytes.data()));
    }
    begin = end;
  }
  return text;
}

}  // namespace

std::string to_nfc(std::string_view text) {
  // Nothing below U+0300, whose first byte is 0xcc, is changed.
  if (std::ranges::all_of(text, [](char byte) { return static_cast<uint8_t>(byte) < 0xcc; })) {
    return std::string(text);
  }
  CodePoints points = decompose(text);
  order_marks(points);
  return compose(points);
}

}  // namespace takt
