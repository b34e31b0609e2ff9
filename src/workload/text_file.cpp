#include <iconv.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "takt/core/quote.h"
#include "takt/workload/trace.h"

namespace takt::workload {
namespace {

constexpr size_t kMaxFileBytes = size_t{1} << 30;

Result<std::string> from_utf16(std::string_view bytes) {
  // Two bytes become at most three.
  std::string text(bytes.size() / 2 * 3, '\0');
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    return invalid_argument("this system cannot read UTF-16: save the file as UTF-8");
  }
  char* in = const_cast<char*>(bytes.data());  // iconv only reads it
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  if (in_left > 0) return invalid_argument("it is marked as UTF-16, but is not");
  text.resize(text.size() - out_left);
  return text;
}

}  // namespace

Result<std::string> read_file(const std::string& path) {
  const auto fault = [&] {
    return invalid_argument("cannot read " + quote(path) + ": " +
                            std::generic_category().message(errno));
  };
  const auto close = [](std::FILE* open) { static_cast<void>(std::fclose(open)); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rb"), close);
  if (!file) return fault();
  std::string bytes;
  std::array<char, 65536> chunk{};
  while (const size_t count = std::fread(chunk.data(), 1, chunk.size(), file.get())) {
    if (bytes.size() + count > kMaxFileBytes) {
      return invalid_argument(quote(path) + " is over 1 GiB");
    }
    bytes.append(chunk.data(), count);
  }
  if (std::ferror(file.get()) != 0) return fault();
  return bytes;
}

Result<std::string> decode_text(std::string_view bytes) {
  std::string converted;
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    TAKT_ASSIGN_OR_RETURN(converted, from_utf16(bytes));
    bytes = converted;
  }
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  if (bytes.find('\0') != std::string_view::npos) {
    return invalid_argument("it is not text: unpack it, or export it as CSV in UTF-8");
  }
  std::string text;
  text.reserve(bytes.size() + 1);
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (bytes[i] == '\r' && bytes.substr(i + 1).starts_with('\n')) continue;
    text += bytes[i] == '\r' ? '\n' : bytes[i];
  }
  if (!text.ends_with('\n')) text += '\n';
  return text;
}

}  // namespace takt::workload
