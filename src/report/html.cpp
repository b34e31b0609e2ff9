// One page that needs no other file and runs no script.

#include <fmt/core.h>

#include "digest.h"
#include "takt/core/version.h"

namespace takt::report {
namespace {

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; --page: #fff; --ink: #1b2129; --soft: #5b6673; --grid: #e3e7ec;
  --wash: #f5f7f9; --warn: #fff5dc; --edge: #d99a00 }
@media (prefers-color-scheme: dark) { :root { --page: #14181d; --ink: #e4e8ed; --soft: #9aa6b3;
  --grid: #2c333c; --wash: #1c2128; --warn: #332a10 } }
body { margin: 0 auto; padding: 24px; max-width: 1100px; background: var(--page);
  color: var(--ink); font: 15px/1.45 system-ui, sans-serif; overflow-wrap: anywhere }
h1 { font-size: 24px; margin: 0 0 12px }
h2 { font-size: 17px; margin: 30px 0 10px; padding-bottom: 4px;
  border-bottom: 1px solid var(--grid) }
p, footer { color: var(--soft) } footer { margin-top: 30px; font-size: 13px }
.warning { margin: 6px 0; padding: 7px 12px; color: var(--ink); background: var(--warn);
  border-left: 3px solid var(--edge) }
dl { display: flex; flex-wrap: wrap; gap: 8px; margin: 0 0 12px }
dl div { padding: 7px 12px; background: var(--wash); border-radius: 6px }
dt { color: var(--soft); font-size: 12px } dd { margin: 0; font-weight: 600 }
.table { overflow-x: auto; margin-bottom: 14px }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums;
  overflow-wrap: normal }
th { color: var(--soft); font-weight: 500 } tbody tr:nth-child(odd) { background: var(--wash) }
th, td { padding: 4px 11px; text-align: left } .number { text-align: right }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr));
  gap: 16px 24px }
figure { margin: 0; align-self: end; break-inside: avoid } figcaption b { display: block }
figcaption span { display: inline-block; margin-right: 14px; color: var(--soft); font-size: 13px }
figcaption i { display: inline-block; width: 10px; height: 10px; margin-right: 5px;
  border-radius: 50%; background: currentColor }
svg { width: 100%; overflow: visible } text { fill: var(--soft); font-size: 11.5px }
.middle { text-anchor: middle } .end { text-anchor: end } .grid { stroke: var(--grid) }
.rule { stroke: var(--ink); stroke-dasharray: 5 4 }
.note { fill: var(--ink); stroke: var(--page); stroke-width: 3px; paint-order: stroke }
.line, .dots { fill: none; stroke: currentColor; stroke-linecap: round; stroke-linejoin: round }
.line { stroke-width: 2 } .dots { stroke-width: 4; opacity: .75 } circle { fill: currentColor }
.s0 { color: #2b7bd1 } .s1 { color: #e0661b } .s2 { color: #129e77 } .s3 { color: #bb5fa8 }
.s4 { color: #b99700 } .s5 { color: #4cb6e0 } .s6 { color: #8a6f5c } .s7 { color: #7c8794 }
</style>
)";

std::string table_html(const Table& table) {
  const auto cell = [](std::string_view tag, bool numeric, std::string_view text) {
    return fmt::format("<{0}{1}>{2}</{0}>", tag, numeric ? R"( class="number")" : "",
                       escape_html(text));
  };
  std::vector<bool> numeric;
  std::string html = R"(<div class="table"><table><thead><tr>)";
  for (size_t i = 0; i < table.columns.size(); ++i) {
    numeric.push_back(is_numeric(table, i));
    html += cell("th", numeric[i], table.columns[i].heading);
  }
  html += "</tr></thead><tbody>\n";
  for (const std::vector<Value>& row : table.rows) {
    html += "<tr>";
    for (size_t i = 0; i < table.columns.size(); ++i) {
      html += cell("td", numeric[i], format_value(row.at(i), table.columns[i].share));
    }
    html += "</tr>\n";
  }
  return html + "</tbody></table></div>\n";
}

std::string section_html(const Section& section) {
  std::string html;
  for (const Fact& fact : section.facts) {
    html += fmt::format("<div><dt>{}</dt><dd>{}</dd></div>\n", escape_html(fact.label),
                        escape_html(format_fact(fact)));
  }
  if (!html.empty()) html = "<dl>" + html + "</dl>\n";
  for (const Table& table : section.tables) html += table_html(table);
  for (const std::string& note : section.notes) html += "<p>" + escape_html(note) + "</p>\n";
  if (!section.charts.empty()) {
    html += R"(<div class="charts">)";
    for (const Chart& chart : section.charts) html += to_svg(chart);
    html += "</div>\n";
  }
  return html.empty() ? html : "<h2>" + escape_html(section.title) + "</h2>\n" + html;
}

}  // namespace

std::string to_html(const Digest& digest) {
  const Report& report = digest.report;
  std::string html = fmt::format("{0}<title>{1}</title></head><body>\n<h1>{1}</h1>\n", kHead,
                                 escape_html(report.title));
  if (report.simulated) {
    html += R"(<p class="warning"><b>Simulated:</b> these figures come from a cost model.</p>)";
  }
  for (const std::string& warning : digest.warnings) {
    html += R"(<p class="warning">)" + escape_html(warning) + "</p>\n";
  }
  for (const Section& section : digest.sections) html += section_html(section);
  return html +
         fmt::format("<footer>takt {}. Percentiles are by nearest rank.</footer></body></html>\n",
                     version());
}

}  // namespace takt::report
