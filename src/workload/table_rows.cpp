// A trace as a table, with commas, semicolons, tabs or bars between its cells.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "rows.h"
#include "takt/core/quote.h"

namespace takt::workload {
namespace {

constexpr int kMaxTitleLines = 100;

// RFC 4180, with any delimiter.
class RowReader {
 public:
  RowReader(std::string_view text, char delimiter, int64_t line)
      : text_(text), delimiter_(delimiter), next_line_(line) {}

  bool done() const { return text_.empty(); }
  int64_t line() const { return line_; }

  // Unset if a quote is never closed.
  std::optional<std::vector<std::string>> next() {
    line_ = next_line_;
    std::vector<std::string> cells(1);
    bool quoted = false;
    while (!text_.empty()) {
      const char c = text_.front();
      text_.remove_prefix(1);
      if (c == '\n') ++next_line_;
      if (c == '\n' && !quoted) break;
      if (c == '"' && quoted && text_.starts_with('"')) {
        cells.back() += c;
        text_.remove_prefix(1);
      } else if (c == '"' && (quoted || cells.back().empty())) {
        quoted = !quoted;
      } else if (c == delimiter_ && !quoted) {
        cells.emplace_back();
      } else if (c != ' ' || !cells.back().empty()) {
        cells.back() += c;
      }
    }
    if (quoted) return std::nullopt;
    for (std::string& cell : cells) cell = std::string(trim(cell));
    return cells;
  }

 private:
  std::string_view text_;
  char delimiter_;
  int64_t line_ = 0;
  int64_t next_line_;
};

struct Header {
  std::vector<std::string> names;
  char delimiter = ',';
  int64_t line = 0;
  std::string_view body;

  std::optional<size_t> column(Field field) const {
    const auto found = std::ranges::find(names, field, field_of);
    return found == names.end() ? std::nullopt : std::optional<size_t>(found - names.begin());
  }
};

// The first line that names all three columns; what comes before it is a title.
Result<Header> find_header(std::string_view text) {
  Header nearest;
  int most_found = 0;
  for (int64_t line = 1; line <= kMaxTitleLines && !text.empty(); ++line) {
    const std::string_view row = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(row.size() + 1, text.size()));
    for (const char delimiter : {',', ';', '\t', '|'}) {
      Header header{.delimiter = delimiter, .line = line, .body = text};
      header.names = RowReader(row, delimiter, line).next().value_or(header.names);
      int found = 0;
      for (const Field field : {Field::kTime, Field::kInput, Field::kOutput}) {
        found += header.column(field) ? 1 : 0;
      }
      if (found == 3) return header;
      if (found > most_found) nearest = std::move(header);
      most_found = std::max(most_found, found);
    }
  }
  if (most_found == 0) {
    return invalid_argument(
        "no line names the columns TIMESTAMP, ContextTokens and GeneratedTokens, and it is not "
        "JSON lines");
  }
  const char* missing = nearest.column(Field::kInput) ? "GeneratedTokens" : "ContextTokens";
  return fault_at(nearest.line, fmt::format("the header has no column {}",
                                            nearest.column(Field::kTime) ? missing : "TIMESTAMP"));
}

Status check_unique(const Header& header) {
  for (size_t i = 0; i < header.names.size(); ++i) {
    const Field field = field_of(header.names[i]);
    if (field == Field::kOther || header.column(field) == i) continue;
    return fault_at(header.line, fmt::format("the columns {} and {} mean the same: rename one",
                                             quote(header.names[*header.column(field)]),
                                             quote(header.names[i])));
  }
  return {};
}

// A spreadsheet's "#VALUE!" or "####" among other cells is a fault, and no comment.
bool is_comment(const std::vector<std::string>& cells) {
  return cells.front().starts_with(cells.size() == 1 ? "#" : "# ");
}

// "[0, 1, 2]", with or without the punctuation.
std::optional<std::vector<uint64_t>> parse_ids(std::string_view text) {
  std::vector<uint64_t> ids;
  while (true) {
    text.remove_prefix(std::min(text.find_first_not_of("[],; "), text.size()));
    if (text.empty()) return ids;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), ids.emplace_back());
    if (error != std::errc()) return std::nullopt;
    text.remove_prefix(end - text.begin());
  }
}

}  // namespace

Result<Rows> read_table_rows(std::string_view text) {
  TAKT_ASSIGN_OR_RETURN(const Header header, find_header(text));
  TAKT_RETURN_IF_ERROR(check_unique(header));
  Rows rows{.decimal_comma_possible = header.delimiter != ','};
  const auto columns = std::to_array({std::pair(&rows.times, *header.column(Field::kTime)),
                                      std::pair(&rows.inputs, *header.column(Field::kInput)),
                                      std::pair(&rows.outputs, *header.column(Field::kOutput))});
  for (const auto& [column, index] : columns) column->name = header.names[index];
  const std::optional<size_t> ids_column = header.column(Field::kPrefixIds);
  const auto filled = [](const std::string& cell) { return !cell.empty(); };
  const size_t width = header.names.rend() -
                       std::ranges::find_if(header.names.rbegin(), header.names.rend(), filled);

  for (RowReader reader(header.body, header.delimiter, header.line + 1); !reader.done();) {
    std::optional<std::vector<std::string>> cells = reader.next();
    if (!cells) return fault_at(reader.line(), "a quote is never closed");
    while (!cells->empty() && cells->back().empty()) cells->pop_back();
    // Files that were joined repeat their header.
    if (cells->empty() || is_comment(*cells) ||
        std::equal(cells->begin(), cells->end(), header.names.begin(),
                   header.names.begin() + static_cast<int64_t>(width))) {
      continue;
    }
    if (cells->size() > header.names.size()) {
      return fault_at(reader.line(), fmt::format("{} cells, but the header has {}", cells->size(),
                                                 header.names.size()));
    }
    cells->resize(header.names.size());
    for (const auto& [column, index] : columns) {
      column->cells.push_back({reader.line(), std::move((*cells)[index])});
    }
    const auto ids = parse_ids(ids_column ? std::string_view((*cells)[*ids_column]) : "");
    if (!ids) return fault_at(reader.line(), "hash_ids is not a list of whole numbers");
    rows.prefix_ids.push_back(*ids);
  }
  return rows;
}

}  // namespace takt::workload
