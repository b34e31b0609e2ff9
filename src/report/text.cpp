#include <algorithm>

#include "digest.h"

namespace takt::report {
namespace {

constexpr size_t kLineWidth = 100;

using Grid = std::vector<std::vector<std::string>>;

std::string grid_text(const Grid& grid, const std::vector<bool>& to_the_right) {
  std::vector<size_t> widths(to_the_right.size());
  for (const auto& row : grid) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], display_width(row[i]));
  }
  std::string text;
  for (const auto& row : grid) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - display_width(row[i]), ' ');
      text += "  " + (to_the_right[i] ? padding + row[i] : row[i] + padding);
    }
    text.resize(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string table_text(const Table& table) {
  Grid grid(table.rows.size() + 1);
  std::vector<bool> numeric;
  for (size_t i = 0; i < table.columns.size(); ++i) {
    numeric.push_back(is_numeric(table, i));
    grid[0].push_back(printable(table.columns[i].heading));
    for (size_t row = 0; row < table.rows.size(); ++row) {
      grid[row + 1].push_back(format_value(table.rows[row].at(i), table.columns[i].share));
    }
  }
  return grid_text(grid, numeric);
}

std::string wrapped(std::string_view lead, std::string_view paragraph) {
  const std::string clean = printable(paragraph);
  const size_t room = kLineWidth - lead.size();
  std::string text(lead);
  std::string_view rest = clean;
  while (rest.size() > room) {
    const size_t space = rest.rfind(' ', room);
    if (space == std::string_view::npos) break;
    text += std::string(rest.substr(0, space)) + "\n" + std::string(lead.size(), ' ');
    rest.remove_prefix(space + 1);
  }
  return text + std::string(rest) + "\n";
}

std::string section_text(const Section& section) {
  Grid facts;
  for (const Fact& fact : section.facts)
    facts.push_back({printable(fact.label), format_fact(fact)});
  std::string text = grid_text(facts, {false, false});
  for (const Table& table : section.tables) text += (text.empty() ? "" : "\n") + table_text(table);
  for (const std::string& note : section.notes) text += wrapped("  ", note);
  return text.empty() ? text : "\n" + printable(section.title) + "\n" + text;
}

}  // namespace

std::string to_text(const Digest& digest) {
  std::string text = printable(digest.report.title) + "\n";
  if (digest.report.simulated) text += "Simulated: these figures come from a cost model.\n";
  for (const Section& section : digest.sections) text += section_text(section);
  if (!digest.warnings.empty()) text += '\n';
  for (const std::string& warning : digest.warnings) text += wrapped("Warning: ", warning);
  return text;
}

}  // namespace takt::report
