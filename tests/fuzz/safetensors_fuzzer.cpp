// The input is a line for the index (empty for a single file), a line for the header, and the data.
// Without a header line, the data is the whole file.

#include <cstring>

#include "fuzz.h"
#include "takt/model/checkpoint.h"

namespace takt {
namespace {

std::string with_length(std::string_view header) {
  if (header.empty()) return {};
  const uint64_t length = header.size();
  std::string bytes(sizeof length, '\0');
  std::memcpy(bytes.data(), &length, sizeof length);
  return bytes.append(header);
}

// The sanitizers do not watch mapped memory, so a tensor's bytes are looked for in the file.
void check_within(const Result<Tensor>& tensor, std::string_view file) {
  if (!tensor.ok()) return;
  const size_t width = tensor->type == DataType::kF32 ? 4 : 2;
  const std::string_view bytes(reinterpret_cast<const char*>(tensor->data.get()),
                               width * tensor->rows * tensor->columns);
  TAKT_CHECK(file.find(bytes) != std::string_view::npos);
}

}  // namespace

void fuzz(std::string_view input) {
  const std::string_view index = take_until(input, '\n');
  const std::string_view header = take_until(input, '\n');
  const std::string file = with_length(header).append(input);
  const ScratchFolder folder;
  folder.write(index.empty() ? "model.safetensors" : "one", file);
  if (!index.empty()) folder.write("model.safetensors.index.json", index);

  const auto checkpoint = open_safetensors(folder.path());
  if (!checkpoint.ok()) return;
  for (const char* name : {"a", "b"}) {
    check_within((*checkpoint)->vector(name, 2), file);
    check_within((*checkpoint)->matrix(name, 2, 3), file);
  }
  static_cast<void>((*checkpoint)->check_all_used());
}

}  // namespace takt
