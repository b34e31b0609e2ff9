#include "catalogue.h"

#include <array>
#include <charconv>

namespace takt {
namespace {

void append_number(std::string& text, uint64_t value) { text += std::to_string(value); }

// The shortest digits that read back exactly, so that a bound of 70 ms is le="0.07".
void append_number(std::string& text, double value) {
  std::array<char, 32> digits{};
  text.append(digits.data(),
              std::to_chars(digits.begin(), digits.end(), value, std::chars_format::general).ptr);
}

template <typename Number>
void append_line(std::string& text, const std::string& head, Number value) {
  append_number(text.append(head), value);
  text += '\n';
}

void append_label(std::string& text, const std::string& name, const std::string& value) {
  text.append(name).append("=\"");
  for (const char c : value) {
    if (c == '\\' || c == '"' || c == '\n') text += '\\';
    text += c == '\n' ? 'n' : c;
  }
  text += '"';
}

}  // namespace

Catalogue::Catalogue(const MetricsConfig& config)
    : prefix_(config.prefix), model_name_(config.model_name) {
  for (const Duration bound : config.buckets) seconds_.push_back(to_seconds(bound));
}

prometheus::Counter* Catalogue::counter(const char* name, const char* help, const Labels& labels) {
  const std::scoped_lock lock(mutex_);
  auto& entry = family(name, help, "counter").counters.emplace_back();
  entry.heads = {head(name, labels)};
  return &entry.metric;
}

prometheus::Gauge* Catalogue::gauge(const char* name, const char* help, const Labels& labels) {
  const std::scoped_lock lock(mutex_);
  auto& entry = family(name, help, "gauge").gauges.emplace_back();
  entry.heads = {head(name, labels)};
  return &entry.metric;
}

prometheus::Histogram* Catalogue::seconds(const char* name, const char* help,
                                          const Labels& labels) {
  return histogram(name, help, labels, seconds_);
}

prometheus::Histogram* Catalogue::tokens(const char* name, const char* help) {
  std::vector<double> bounds;
  for (int bound = 1; bound <= 65536; bound *= 2) bounds.push_back(bound);
  return histogram(name, help, {}, bounds);
}

prometheus::Histogram* Catalogue::ratios(const char* name, const char* help) {
  return histogram(name, help, {}, {0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 1, 2, 5});
}

std::string Catalogue::render() {
  const std::scoped_lock lock(mutex_);
  std::string text;
  text.reserve(last_size_ + 1024);
  for (const auto& [name, family] : families_) {
    text += family.header;
    for (const auto& [metric, heads] : family.counters) append_line(text, heads[0], metric.Value());
    for (const auto& [metric, heads] : family.gauges) append_line(text, heads[0], metric.Value());
    for (const auto& [metric, heads] : family.histograms) {
      const auto samples = metric->Collect().histogram;
      auto head = heads.begin();
      append_line(text, *head++, samples.sample_count);
      append_line(text, *head++, samples.sample_sum);
      for (const auto& bucket : samples.bucket) append_line(text, *head++, bucket.cumulative_count);
    }
  }
  last_size_ = text.size();
  return text;
}

Catalogue::Family& Catalogue::family(const char* name, const char* help, const char* type) {
  Family& found = families_[name];
  const std::string full_name = prefix_ + name;
  found.header = "# HELP " + full_name + " " + help + "\n# TYPE " + full_name + " " + type + "\n";
  return found;
}

std::string Catalogue::head(const std::string& name, const Labels& labels) const {
  std::string text = prefix_ + name + '{';
  append_label(text, "model_name", model_name_);
  for (const auto& [label, value] : labels) append_label(text += ',', label, value);
  return text + "} ";
}

prometheus::Histogram* Catalogue::histogram(const char* name, const char* help,
                                            const Labels& labels,
                                            const std::vector<double>& bounds) {
  const std::string base = name;
  std::vector<std::string> heads = {head(base + "_count", labels), head(base + "_sum", labels)};
  const auto add_bucket = [&](const std::string& bound) {
    std::string text = head(base + "_bucket", labels);
    text.resize(text.rfind('}'));
    append_label(text += ',', "le", bound);
    heads.push_back(text + "} ");
  };
  for (const double bound : bounds) {
    std::string text;
    append_number(text, bound);
    add_bucket(text);
  }
  add_bucket("+Inf");

  const std::scoped_lock lock(mutex_);
  auto& histograms = family(name, help, "histogram").histograms;
  histograms.push_back({std::make_unique<prometheus::Histogram>(bounds), std::move(heads)});
  return histograms.back().metric.get();
}

}  // namespace takt
