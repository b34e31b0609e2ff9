// Draws a chart. The page's style sheet gives the classes their colours.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "digest.h"

namespace takt::report {
namespace {

constexpr int kWidth = 520;
constexpr int kHeight = 290;
constexpr double kLeft = 62;
constexpr double kRight = kWidth - 18;
constexpr double kTop = 12;
constexpr double kBottom = kHeight - 42;
constexpr size_t kColours = 8;

// Maps values to pixels, over a range that ends on round numbers.
class Axis {
 public:
  Axis(std::vector<double> values, bool log, double from, double to) : from_(from), to_(to) {
    std::erase_if(values, [](double value) { return !(std::abs(value) < 1e30); });
    if (log) std::erase_if(values, [](double value) { return value < 1e-30; });
    if (values.empty()) values = {1};
    const auto [least, most] = std::ranges::minmax(values);
    // Over less than a decade a log scale only confuses.
    log_ = log && most > 10 * least;
    if (log_) {
      choose_log_ticks(std::max(least, most * 1e-7), most);
    } else {
      choose_linear_ticks(std::min(least, 0.0), most > 1e-30 ? most : 1);
    }
  }

  const std::vector<double>& ticks() const { return ticks_; }

  // What lies outside, such as 0 on a log scale, is drawn at the edge.
  double pixel(double value) const {
    const auto scaled = [&](double x) { return log_ ? std::log(x) : x; };
    const double low = scaled(ticks_.front());
    const double inside = scaled(std::clamp(value, ticks_.front(), ticks_.back()));
    return from_ + ((to_ - from_) * (inside - low) / (scaled(ticks_.back()) - low));
  }

 private:
  void choose_linear_ticks(double least, double most) {
    const double decade = std::pow(10, std::floor(std::log10((most - least) / 6)));
    double step = 10 * decade;
    for (const double multiple : {5, 2, 1}) {
      if ((most - least) / (multiple * decade) <= 6) step = multiple * decade;
    }
    const int last = static_cast<int>(std::ceil((most / step) - 1e-9));
    for (int i = static_cast<int>(std::floor(least / step)); i <= last; ++i) {
      ticks_.push_back(i * step);
    }
  }

  void choose_log_ticks(double least, double most) {
    const auto multiples = most > 300 * least ? std::vector{1} : std::vector{1, 2, 5};
    for (int power = static_cast<int>(std::floor(std::log10(least))) - 1;; ++power) {
      for (const int multiple : multiples) {
        const double tick = multiple * std::pow(10, power);
        if (tick <= least) ticks_.clear();
        ticks_.push_back(tick);
        if (tick >= most) return;
      }
    }
  }

  double from_;
  double to_;
  bool log_ = false;
  std::vector<double> ticks_;
};

std::vector<double> values_along(const Chart& chart, bool x) {
  std::vector<double> values;
  for (const Series& series : chart.series) {
    for (const auto& point : series.points) values.push_back(x ? point.first : point.second);
  }
  for (const Rule& rule : chart.rules) {
    if (rule.vertical == x) values.push_back(rule.value);
  }
  return values;
}

std::string tick_text(double value) {
  if (std::abs(value) >= 1e9) return format_number(value / 1e9) + "G";
  if (std::abs(value) >= 1e6) return format_number(value / 1e6) + "M";
  return format_number(value);
}

std::string line(std::string_view style, double x1, double y1, double x2, double y2) {
  return fmt::format(R"(<path class="{}" d="M{:.1f} {:.1f}L{:.1f} {:.1f}"/>)", style, x1, y1, x2,
                     y2);
}

std::string text(std::string_view style, double x, double y, std::string_view content) {
  return fmt::format(R"(<text class="{}" x="{:.1f}" y="{:.1f}">{}</text>)", style, x, y,
                     escape_html(content));
}

std::string draw_axes(const Chart& chart, const Axis& x, const Axis& y) {
  std::string svg;
  for (const double tick : x.ticks()) {
    svg += line("grid", x.pixel(tick), kTop, x.pixel(tick), kBottom);
    svg += text("middle", x.pixel(tick), kBottom + 16, tick_text(tick));
  }
  for (const double tick : y.ticks()) {
    svg += line("grid", kLeft, y.pixel(tick), kRight, y.pixel(tick));
    svg += text("end", kLeft - 6, y.pixel(tick) + 4, tick_text(tick));
  }
  svg += text("middle", (kLeft + kRight) / 2, kHeight - 6, chart.x_label);
  return svg + R"svg(<g transform="rotate(-90)">)svg" +
         text("middle", -(kTop + kBottom) / 2, 11, chart.y_label) + "</g>";
}

std::string draw_series(const Series& series, size_t index, const Axis& x, const Axis& y) {
  std::string path;
  std::string dots;
  for (const auto& [across, up] : series.points) {
    if (!std::isfinite(across) || !std::isfinite(up)) continue;
    const std::string at = fmt::format("{:.1f} {:.1f}", x.pixel(across), y.pixel(up));
    if (series.style == Series::Style::kDots) {
      path += "M" + at + "h0";  // a round cap on no length is a dot
      continue;
    }
    path += (path.empty() ? "M" : "L") + at;
    if (series.style == Series::Style::kLine) continue;
    dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3"><title>{}: {} at {}</title>)"
                        "</circle>",
                        x.pixel(across), y.pixel(up), escape_html(series.name), format_number(up),
                        format_number(across));
  }
  return fmt::format(R"(<g class="s{}"><path class="{}" d="{}"/>{}</g>)", index % kColours,
                     series.style == Series::Style::kDots ? "dots" : "line", path, dots);
}

std::string draw_rules(const Chart& chart, const Axis& x, const Axis& y) {
  std::string svg;
  double label_y = kBottom - 6;
  for (const Rule& rule : chart.rules) {
    if (!std::isfinite(rule.value)) continue;
    const std::string label = rule.label + " " + format_number(rule.value);
    if (rule.vertical) {
      const double at = x.pixel(rule.value);
      const bool leftwards = at > (kLeft + kRight) / 2;
      svg += line("rule", at, kTop, at, kBottom);
      svg += text(leftwards ? "note end" : "note", at + (leftwards ? -5 : 5), label_y, label);
      label_y -= 15;
    } else {
      const double at = y.pixel(rule.value);
      svg += line("rule", kLeft, at, kRight, at);
      svg += text("note", kLeft + 5, at + (at < kTop + 16 ? 14 : -5), label);
    }
  }
  return svg;
}

}  // namespace

std::string to_svg(const Chart& chart) {
  const Axis x(values_along(chart, true), chart.log_x, kLeft, kRight);
  const Axis y(values_along(chart, false), chart.log_y, kBottom, kTop);
  std::string legend;
  std::string drawing = draw_axes(chart, x, y);
  for (size_t i = 0; i < chart.series.size(); ++i) {
    if (chart.series[i].points.empty()) continue;
    legend += fmt::format(R"(<span><i class="s{}"></i>{}</span>)", i % kColours,
                          escape_html(chart.series[i].name));
    drawing += draw_series(chart.series[i], i, x, y);
  }
  return fmt::format(
      R"(<figure><figcaption><b>{0}</b>{1}</figcaption><svg viewBox="0 0 {2} {3}" role="img" )"
      "aria-label=\"{0}\">{4}{5}</svg></figure>\n",
      escape_html(chart.title), legend, kWidth, kHeight, drawing, draw_rules(chart, x, y));
}

}  // namespace takt::report
