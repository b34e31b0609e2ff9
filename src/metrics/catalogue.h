#pragma once

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "takt/metrics/metrics.h"

namespace takt {

// Makes series that share the prefix and the model's label, and writes them out. Thread-safe.
//
// A scrape is some 1,500 lines, and only their last words change. The rest is formatted once here,
// because the library's serializer takes milliseconds, during which no token goes out over HTTP.
class Catalogue {
 public:
  using Labels = std::map<std::string, std::string>;

  explicit Catalogue(const MetricsConfig& config);

  // Dashboards and gateways written for vLLM also read a few series that only it has.
  bool mimics_vllm() const { return prefix_ == "vllm:"; }

  // Each call makes a new series, which lives as long as the catalogue.
  prometheus::Counter* counter(const char* name, const char* help, const Labels& labels = {});
  prometheus::Gauge* gauge(const char* name, const char* help, const Labels& labels = {});
  prometheus::Histogram* seconds(const char* name, const char* help, const Labels& labels = {});
  prometheus::Histogram* tokens(const char* name, const char* help);
  prometheus::Histogram* ratios(const char* name, const char* help);

  std::string render();

 private:
  template <typename Metric>
  struct Entry {
    Metric metric;
    std::vector<std::string> heads;  // each of its lines up to the value
  };

  struct Family {
    std::string header;
    std::deque<Entry<prometheus::Counter>> counters;
    std::deque<Entry<prometheus::Gauge>> gauges;
    std::deque<Entry<std::unique_ptr<prometheus::Histogram>>> histograms;
  };

  Family& family(const char* name, const char* help, const char* type);
  std::string head(const std::string& name, const Labels& labels) const;
  prometheus::Histogram* histogram(const char* name, const char* help, const Labels& labels,
                                   const std::vector<double>& bounds);

  std::string prefix_;
  std::string model_name_;
  std::vector<double> seconds_;
  std::mutex mutex_;
  std::map<std::string, Family> families_;
  size_t last_size_ = 0;
};

}  // namespace takt
