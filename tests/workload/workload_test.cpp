#include "takt/workload/workload.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <set>

#include "takt/workload/trace.h"
#include "tests/support/must.h"

namespace takt::workload {
namespace {

Workload only_run(const Spec& spec) { return must(build(spec)).at(0); }

// The standard deviation of the gaps between arrivals over their mean.
double variation(const Workload& workload) {
  const auto gaps = static_cast<double>(workload.items.size() - 1);
  const double mean = to_seconds(workload.items.back().due) / gaps;
  double squares = 0;
  for (size_t i = 1; i < workload.items.size(); ++i) {
    squares += std::pow(to_seconds(workload.items[i].due - workload.items[i - 1].due) - mean, 2);
  }
  return std::sqrt(squares / gaps) / mean;
}

int64_t class_size(const Workload& workload, std::string_view name) {
  return std::ranges::count_if(
      workload.items, [&](const Item& item) { return workload.classes.at(item.group) == name; });
}

// "milliseconds/input/output" for each request, or the fault.
std::string spelt(std::string_view file) {
  const Result<Trace> trace = parse_trace(file);
  if (!trace.ok()) return trace.status().message();
  std::string text;
  for (const Item& item : trace->items) {
    text += std::to_string(std::llround(to_milliseconds(item.due))) + "/" +
            std::to_string(item.input_tokens) + "/" + std::to_string(item.output_tokens) + " ";
  }
  return text;
}

TEST(Arrivals, HaveTheExactRateAndTheSpreadOfTheirGamma) {
  for (const double shape : {0.25, 1.0, 100.0}) {
    const Workload run = only_run({.rate = 50, .burstiness = shape, .num_requests = 20'001});
    EXPECT_EQ(run.items.back().due, std::chrono::seconds(400));
    EXPECT_TRUE(std::ranges::is_sorted(run.items, {}, &Item::due));
    EXPECT_NEAR(variation(run) * std::sqrt(shape), 1, 0.05) << shape;
  }
}

TEST(Arrivals, DependOnTheSeedAndScaleWithTheRate) {
  const Spec spec{.num_requests = 10, .seed = 1};
  const auto fifth = [](const Spec& of, double rate) {
    return to_seconds(must(build_at_rate(of, rate)).items[5].due);
  };
  EXPECT_NEAR(fifth(spec, 1), 4 * fifth(spec, 4), 1e-8);
  EXPECT_NE(fifth(spec, 1), fifth({.num_requests = 10, .seed = 2}, 1));
  EXPECT_FALSE(build_at_rate({.num_requests = 100'000}, 1e-4).ok());
}

TEST(Lengths, AreDrawnAsSpelt) {
  for (const auto& [text, mean] :
       {std::pair("7", 7.0), std::pair("100-300", 200.0), std::pair("lognormal:500,0.8", 500.0)}) {
    const Lengths lengths = must(parse_lengths(text));
    EXPECT_EQ(format_lengths(lengths), text);
    double sum = 0;
    for (const Item& item : only_run({.num_requests = 20'000, .input = lengths}).items) {
      sum += item.input_tokens;
    }
    EXPECT_NEAR(sum / 20'000 / mean, 1, 0.03) << text;
  }
  for (const char* text : {"", "0", "-5", "9-3", "1.5", "lognormal:5", "lognormal:5,nan", "5-"}) {
    EXPECT_FALSE(parse_lengths(text).ok()) << text;
  }
}

TEST(Lengths, ThatTheUserDidNotSpellOutFitTheContext) {
  const Spec spec{.input = must(parse_lengths("lognormal:200,2")),
                  .output = must(parse_lengths("lognormal:50,2")),
                  .max_context = 512,
                  .scenario = Scenario::kMixed};
  for (const Item& item : only_run(spec).items) {
    EXPECT_LE(item.input_tokens + item.output_tokens, 512);
  }
}

TEST(Prompts, ShareOnlyWhatWasAskedFor) {
  const Workload run = only_run({.input = {40, 40}, .prefix_tokens = 16, .prefixes = 2});
  const auto shared = [&](size_t a, size_t b, uint64_t salt) {
    const auto one = make_prompt(run, a, 50'000);
    EXPECT_EQ(one.size(), 40);
    EXPECT_LT(std::ranges::max(one), 50'000);
    return std::ranges::mismatch(one, make_prompt(run, b, 50'000, salt)).in1 - one.begin();
  };
  EXPECT_EQ(shared(0, 0, 0), 40);
  EXPECT_EQ(shared(0, 2, 0), 16);
  EXPECT_EQ(shared(0, 1, 0), 0);
  EXPECT_EQ(shared(0, 0, 1), 0);
}

TEST(Scenarios, HaveTheirShapes) {
  const auto runs =
      must(build({.rate = 8, .num_requests = 30, .prefix_tokens = 8, .scenario = Scenario::kAll}));
  ASSERT_EQ(runs.size(), 9);
  EXPECT_FALSE(runs[0].wants_warmup);
  EXPECT_EQ(class_size(runs[0], "first"), 1);
  EXPECT_TRUE(runs[0].items[1].prefix_ids.empty());
  EXPECT_EQ(runs[1].concurrency, 1);
  EXPECT_EQ(runs[2].rate, 2);
  EXPECT_EQ(runs[6].rate, 16);
  EXPECT_EQ(class_size(runs[7], "burst"), 10);
  EXPECT_EQ(runs[7].items.back().due, runs[4].items.back().due);
  EXPECT_EQ(std::ranges::count(runs[7].items, runs[7].items.back().due / 2, &Item::due), 10);
  EXPECT_TRUE(std::ranges::is_sorted(runs[7].items, {}, &Item::due));
  EXPECT_EQ(class_size(runs[8], "long"), 3);
  EXPECT_EQ(runs[8].items[5].input_tokens, 8 * runs[8].items[4].input_tokens);
  EXPECT_EQ(must(build({.scenario = Scenario::kRamp})).back().concurrency, 16);
  EXPECT_TRUE(build({.rate = 1, .num_requests = 1, .scenario = Scenario::kAll}).ok());
}

TEST(Trace, ReplaysFasterAndInPart) {
  const auto trace = std::make_shared<Trace>(
      must(parse_trace("timestamp_s,input_tokens,output_tokens\n5,1,1\n9,2,2\n20,3,3\n")));
  const Workload run = only_run({.trace = trace, .speedup = 2, .num_requests = 2});
  ASSERT_EQ(run.items.size(), 2);
  EXPECT_EQ(run.items[1].due, std::chrono::seconds(2));
  EXPECT_EQ(run.rate, 0.5);
}

constexpr const char* kTwoRequests = "0/4808/10 1500/96/8 ";

TEST(Trace, ReadsTablesHoweverTheyWereSaved) {
  for (const char* file : {
           "TIMESTAMP,ContextTokens,GeneratedTokens\n"
           "2023-11-16 18:17:03.9799600,4808,10\n2023-11-16 18:17:05.4799600,96,8",
           "\xef\xbb\xbfsep=;\r\nA title\r\n\r\nGenerated Tokens;timestamp;context_tokens;\r\n"
           "10;16.11.2023 18:17:03,5;4.808;\r\n;;;\r\n8;16.11.2023 18:17:05;96,0;\r\n",
           "\"Time\",\"InputTokens\",\"OutputTokens\",note\r"
           "1700000001.5, 96 ,8,\"two\nlines, \"\"quoted\"\"\"\r1700000000,\"4,808\",10.0\r",
           "timestamp\tinput_length\toutput_length\n3000\t4 808\t10\n"
           "timestamp\tinput_length\toutput_length\n4500\t96\t8\n",
       }) {
    EXPECT_EQ(spelt(file), kTwoRequests) << file;
  }
  std::string wide = "\xff\xfe";
  for (const char c : std::string_view("time_ms,input_length,output_length\r\n0,4808,10\r\n")) {
    wide += {c, '\0'};
  }
  EXPECT_EQ(spelt(wide), "0/4808/10 ");
}

TEST(Trace, ReadsDatesHoweverTheyAreSpelt) {
  for (const auto& [first, second] : {
           std::pair("2023-11-30T23:59:59Z", "2023-12-01T05:30:00.5+05:30"),
           std::pair("2023/11/30 23:59:59 UTC", "2023/11/30 16:00:00.5 -0800"),
           std::pair("11/30/2023 11:59:59 PM", "12/1/2023 12:00:00.5 AM"),
           std::pair("30/11/23 23:59:59", "01/12/23 0:00:00.5"),
           std::pair("01/02/2024 10:00:00", "01/02/2024 10:00:01.5"),
           std::pair("Thu, 30 Nov 2023 23:59:59 GMT", "December 1, 2023 00:00:00.500"),
           std::pair("1700000000000", "1700000001500"),
       }) {
    EXPECT_EQ(spelt(std::string("TIMESTAMP;ContextTokens;GeneratedTokens\n") + first +
                    ";4808;10\n" + second + ";96;8\n"),
              kTwoRequests)
        << first;
  }
}

TEST(Trace, NamesTheLineOfWhatIsWrongOrAmbiguous) {
  const std::string header = "title\nTIMESTAMP;ContextTokens;GeneratedTokens\n";
  const std::string good = header + "01/02/2024 10:00:00;5;5\n";
  for (const auto& [file, message] : std::vector<std::pair<std::string, std::string>>{
           {good + "02/02/2024 10:00:00;5;5",
            "line 4: \"02/02/2024 10:00:00\" in \"TIMESTAMP\" could"},
           {good + "01/02/2024 10:00:00;4.000;5", "line 4: \"4.000\" in \"ContextTokens\" could"},
           {good + "01/02/2024 10:00:00;5;-1", "line 4: \"-1\" in \"GeneratedTokens\" is not"},
           {good + "01/02/2024 10:00:00;5", "line 4: \"\" in \"GeneratedTokens\" is not"},
           {good + "01/02/2024 10:00:00;5;5;5", "line 4: 4 cells"},
           {good + "30/02/2024 10:00:00;5;5", "line 4: \"30/02/2024 10:00:00\" in"},
           {good + "\"open;5;5", "line 4: a quote"},
           {header + "17:03.9;5;5", "line 3: \"17:03.9\" in \"TIMESTAMP\" is not a date"},
           {header + "45246.76;5;5", "line 3: \"45246.76\" in \"TIMESTAMP\" has no unit"},
           {good + "# a; note\n#VALUE!;5;5", "line 5: \"#VALUE!\" in"},
           {header, "it holds no requests"},
           {"TIMESTAMP,ContextTokens\n", "line 1: the header has no column GeneratedTokens"},
           {"time,timestamp,input_length,output_length\n", "line 1: the columns"},
           {"\n{\"timestamp\":0,\"input_length\":1}", "line 2: \"output_length\" is missing"},
           {"{\"timestamp\":0,\"input_length\":1.5,\"output_length\":1}", "line 1: \"1.5\" in"},
           {"{\"timestamp\":0,\"input_length\":1,\"output_length\":1}\n{\"tim",
            "line 2: it is not"},
           {"{\"version\":2,\"outcome\":\"succeeded\"}", "line 1: this takt reads request logs"},
       }) {
    EXPECT_EQ(spelt(file).substr(0, message.size()), message) << spelt(file);
  }
}

TEST(Trace, ReplaysARequestLogInOrderOfArrival) {
  const auto entry = [](const char* at, const char* outcome, int prompt, int made) {
    return std::string(R"({"version":1,"arrived_at":)") + at + R"(,"outcome":")" + outcome +
           R"(","prompt_tokens":)" + std::to_string(prompt) +
           R"(,"max_tokens":64,"output_tokens":)" + std::to_string(made) + "}\n";
  };
  const std::string log = entry("1766673601.25", "rejected", 9, 0) +
                          entry("1766673600", "succeeded", 123, 17) +
                          entry("1766673602", "invalid", 0, 0) + R"({"version":1,"arr)";
  EXPECT_EQ(spelt(log), "0/123/17 1250/9/64 ");
  EXPECT_EQ(must(parse_trace(log)).notes.size(), 2);
}

TEST(Trace, ReadsThePublicTraces) {
  const char* data = std::getenv("TAKT_TEST_DATA");  // NOLINT(concurrency-mt-unsafe)
  if (data == nullptr) GTEST_SKIP() << "TAKT_TEST_DATA is not set";
  const std::string folder = std::string(data) + "/traces/";
  const Trace azure = must(read_trace(folder + "azure-conversation.csv"));
  double input = 0;
  for (const Item& item : azure.items) input += item.input_tokens;
  EXPECT_EQ(azure.items.size(), 19'366);
  EXPECT_NEAR(input / 19'366, 1155, 0.5);
  EXPECT_NEAR(to_seconds(azure.items.back().due) / 60, 58, 0.5);
  EXPECT_EQ(must(read_trace(folder + "azure-code.csv")).items.size(), 8819);

  const Trace mooncake = must(read_trace(folder + "mooncake-conversation.jsonl"));
  std::set<uint64_t> seen;
  double all = 0;
  double repeated = 0;
  for (const Item& item : mooncake.items) {
    int32_t hit = 0;
    for (const uint64_t id : item.prefix_ids) {
      hit += seen.insert(id).second ? 0 : mooncake.prefix_block_tokens;
    }
    all += item.input_tokens;
    repeated += std::min(hit, item.input_tokens);
  }
  EXPECT_NEAR(repeated / all, 0.294, 0.001);
}

}  // namespace
}  // namespace takt::workload
