#include "src/backend/cuda/gemm_table.h"

#include <filesystem>
#include <fstream>
#include <sstream>

namespace takt::cuda {
namespace {

constexpr std::string_view kHeading = "takt-gemm-table 1";
constexpr std::string_view kDevice = "device ";
constexpr std::string_view kColumns =
    "type weight_rows depth first_tokens last_tokens tile_weight_rows tile_tokens cluster splits";
// Each product searches the table. This is some 1,500 entries.
constexpr size_t kMaxBytes = size_t{64} << 10;

Result<GemmTable::Entry> parse_entry(const std::string& line) {
  GemmTable::Entry entry;
  GemmShape& shape = entry.shape;
  GemmTiling& tiling = entry.tiling;
  std::istringstream words(line);
  std::string type;
  std::string rest;
  words >> type >> shape.weight_rows >> shape.depth >> entry.first_tokens >> shape.tokens >>
      tiling.weight_rows >> tiling.tokens >> tiling.cluster >> tiling.splits;
  if (!words || words >> rest) return invalid_argument("expected " + std::string(kColumns));
  shape.is_fp8 = type == "fp8";
  if (!shape.is_fp8 && type != "bf16") return invalid_argument("the type must be bf16 or fp8");
  if (shape.weight_rows < 1 || shape.depth < 1 || entry.first_tokens < 1 ||
      entry.first_tokens > shape.tokens) {
    return invalid_argument("sizes must be positive, and first_tokens at most last_tokens");
  }
  if (!is_known_tiling(tiling)) return invalid_argument("no kernel has this tiling");
  return entry;
}

}  // namespace

std::optional<GemmTiling> GemmTable::find(const GemmShape& shape) const {
  for (const Entry& entry : entries) {
    if (entry.shape.weight_rows == shape.weight_rows && entry.shape.depth == shape.depth &&
        entry.shape.is_fp8 == shape.is_fp8 && entry.first_tokens <= shape.tokens &&
        shape.tokens <= entry.shape.tokens) {
      return entry.tiling;
    }
  }
  return std::nullopt;
}

std::string to_text(const GemmTable& table) {
  std::ostringstream text;
  text << kHeading << '\n' << kDevice << table.device << "\n# " << kColumns << '\n';
  for (const auto& [first_tokens, shape, tiling] : table.entries) {
    text << (shape.is_fp8 ? "fp8" : "bf16");
    for (const int32_t number :
         {shape.weight_rows, shape.depth, first_tokens, shape.tokens, tiling.weight_rows,
          tiling.tokens, tiling.cluster, tiling.splits}) {
      text << ' ' << number;
    }
    text << '\n';
  }
  return text.str();
}

Result<GemmTable> parse_gemm_table(std::string_view text) {
  if (text.size() > kMaxBytes) {
    return invalid_argument("more than " + std::to_string(kMaxBytes) + " bytes");
  }
  std::istringstream lines{std::string(text)};
  std::string line;
  if (!std::getline(lines, line) || line != kHeading) {
    return invalid_argument("line 1: expected '" + std::string(kHeading) + "'");
  }
  if (!std::getline(lines, line) || !line.starts_with(kDevice)) {
    return invalid_argument("line 2: expected 'device' and the GPU's name");
  }
  GemmTable table{.device = line.substr(kDevice.size())};
  for (int number = 3; std::getline(lines, line); ++number) {
    if (line.empty() || line.starts_with('#')) continue;
    const Result<GemmTable::Entry> entry = parse_entry(line);
    if (!entry.ok()) return entry.status().within("line " + std::to_string(number));
    table.entries.push_back(*entry);
  }
  return table;
}

Result<GemmTable> read_gemm_table(const std::string& path) {
  std::error_code error;
  std::ifstream file;
  if (std::filesystem::is_regular_file(path, error)) file.open(path, std::ios::binary);
  if (!file.is_open()) return not_found(path + ": not a file that can be read");
  std::string text(kMaxBytes + 1, '\0');
  file.read(text.data(), std::ssize(text));
  text.resize(file.gcount());
  Result<GemmTable> table = parse_gemm_table(text);
  if (!table.ok()) return table.status().within(path);
  return table;
}

}  // namespace takt::cuda
