// The shared suites on every instruction set that this machine has, and batch invariance.

#include <algorithm>
#include <array>
#include <bit>

#include "kernels/cpu/target.h"
#include "takt/backend/cpu/cpu_ops.h"
#include "takt/model/model.h"
#include "tests/ops/rig.h"
#include "tests/ops/suite.h"
#include "tests/support/golden.h"
#include "tests/support/must.h"
#include "tests/support/steps.h"

namespace takt {
namespace {

using reference::Table;
using Bits = std::vector<uint32_t>;

Device device_for(const cpu::Target& target, int threads, bool int8 = false) {
  return {.name = target.name,
          .make =
              [=](const OpsConfig& config) {
                cpu::use_target(target);
                return make_cpu_ops(config, {.threads = threads, .int8 = int8});
              },
          .rounds_to_bf16 = target.bf16_dot || target.amx,
          // Only the instruction set that the server would use runs all of the real model's text.
          .slow = target.id != cpu::supported_targets().front().id};
}

std::vector<Device> every_target() {
  std::vector<Device> devices;
  for (const cpu::Target& target : cpu::supported_targets()) {
    devices.push_back(device_for(target, 2));
  }
  return devices;
}

INSTANTIATE_TEST_SUITE_P(Cpu, OpSuite, testing::ValuesIn(every_target()), device_name);
INSTANTIATE_TEST_SUITE_P(Cpu, LogitSuite, testing::ValuesIn(every_target()), device_name);

class Invariance : public testing::TestWithParam<cpu::Target> {};

INSTANTIATE_TEST_SUITE_P(Cpu, Invariance, testing::ValuesIn(cpu::supported_targets()),
                         [](const auto& test) { return test.param.name; });

void append_bits(std::span<const float> values, Bits& bits) {
  for (const float value : values) bits.push_back(std::bit_cast<uint32_t>(value));
}

Table rows_of(const Table& table, int first, int count) {
  Table rows(count, table.width);
  std::copy_n(table.row(first).data(), rows.values.size(), rows.values.begin());
  return rows;
}

TEST_P(Invariance, TheBackEndRunsOnTheTargetAskedFor) {
  Rig rig(device_for(GetParam(), 3), small_config());
  EXPECT_EQ(rig.ops().description(), std::string("CPU (") + GetParam().name + ", 3 threads)");
}

// 200 rows through a norm, a gated product and a plain one, `batch` at a time. The sizes are
// ragged, and the inputs are many enough to be taken in three slices when there are many rows.
Bits dense_bits(const cpu::Target& target, int threads, int batch, bool int8) {
  constexpr int kRows = 200;
  constexpr int kInputs = 4201;
  constexpr int kMiddle = 131;
  constexpr int kOutputs = 301;
  OpsConfig config = small_config();
  config.max_tokens = batch;
  Rig rig(device_for(target, threads, int8), config);
  static const Table kIn = rig.random(kRows, kInputs);
  static const Table kGains = rig.random_weights(1, kInputs);
  static const Table kGate = rig.random_weights(kMiddle, kInputs);
  static const Table kUp = rig.random_weights(kMiddle, kInputs);
  static const Table kDown = rig.random_weights(kOutputs, kMiddle);
  Ops& ops = rig.ops();
  const Vector gains = must(ops.pack_vector(to_tensor(kGains)));
  const Matrix gate_up = must(ops.pack_gated(to_tensor(kGate), to_tensor(kUp)));
  const Matrix down = rig.pack(kDown);
  const Buffer in = rig.allocate(Rows::kTokens, kInputs, Precision::kFull);
  const Buffer normed = rig.allocate(Rows::kTokens, kInputs);
  const Buffer middle = rig.allocate(Rows::kTokens, kMiddle);
  const Buffer out = rig.allocate(Rows::kTokens, kOutputs);
  rig.start();

  Bits bits;
  for (int first = 0; first < kRows; first += batch) {
    const int rows = std::min(batch, kRows - first);
    rig.write(in, rows_of(kIn, first, rows));
    rig.run(rig.plain_step(rows), [&] {
      ops.add_norm(nullptr, in, gains, normed);
      ops.gated_linear(normed, gate_up, middle);
      ops.linear(middle, down, out);
    });
    append_bits(rig.read(out, rows).values, bits);
  }
  return bits;
}

TEST_P(Invariance, DenseOpsIgnoreTheBatchAndTheThreads) {
  for (const bool int8 : {false, true}) {
    const Bits alone = dense_bits(GetParam(), 1, 1, int8);
    for (const int batch : {1, 2, 3, 4, 5, 6, 7, 8, 16, 17, 32, 33, 96, 97, 200}) {
      const int threads = 2 + (batch % 4);
      EXPECT_TRUE(dense_bits(GetParam(), threads, batch, int8) == alone)
          << batch << " rows a step on " << threads << " threads, int8 " << int8;
    }
    // The tallest band, with whole groups of panels: more threads would take those one by one.
    EXPECT_TRUE(dense_bits(GetParam(), 1, 192, int8) == alone) << "int8 " << int8;
  }
}

struct Schedule {
  int threads;
  int chunk;
  int block_size;
  int neighbours;  // sequences that come first in each step
};

// A sequence that reaches into a third span, attended to in chunks.
Bits attention_bits(const cpu::Target& target, int group, int head_size, const Schedule& schedule) {
  constexpr int kLength = 530;
  OpsConfig config = small_config(head_size);
  config.kv_heads = 2;
  config.heads = 2 * group;
  config.block_size = schedule.block_size;
  config.max_tokens = (schedule.neighbours + 1) * schedule.chunk;
  config.max_positions = kLength;
  Rig rig(device_for(target, schedule.threads), config);
  const Buffer qkv = rig.allocate(Rows::kTokens, (config.heads + 4) * head_size);
  const Buffer out = rig.allocate(Rows::kTokens, config.heads * head_size);
  const Table sequence = rig.random(kLength, qkv.width);
  const std::vector<int32_t> lengths(schedule.neighbours + 1, kLength);
  const auto tables = shuffled_tables(lengths, config.block_size);
  rig.start(std::ssize(lengths) * blocks_for(kLength, config.block_size));

  Bits bits;
  for (int position = 0; position < kLength; position += schedule.chunk) {
    const int count = std::min(schedule.chunk, kLength - position);
    const int first_row = schedule.neighbours * count;
    Step step;
    for (const auto& table : tables) {
      add_segment(step, rig.random_tokens(count), position, table, config.block_size);
    }
    Table rows(first_row + count, qkv.width, kNan);  // the neighbours are all NaN
    std::copy_n(sequence.row(position).data(), rows.start(count), rows.row(first_row).data());
    rig.write(qkv, rows);
    rig.run(step, [&] {
      rig.ops().rotate_and_store(qkv, 0, {});
      rig.ops().attend(qkv, 0, out);
    });
    append_bits(rows_of(rig.read(out, rows.rows), first_row, count).values, bits);
  }
  return bits;
}

TEST_P(Invariance, AttentionIgnoresChunksBlocksNeighboursAndThreads) {
  for (const auto& [group, head_size] : {std::pair{1, 48}, {3, 16}, {7, 16}}) {
    const Bits whole = attention_bits(GetParam(), group, head_size, {1, 530, 16, 0});
    for (const Schedule& schedule : std::array<Schedule, 5>{
             {{1, 1, 16, 0}, {3, 1, 32, 0}, {4, 7, 16, 1}, {2, 33, 256, 3}, {16, 100, 64, 0}}}) {
      EXPECT_TRUE(attention_bits(GetParam(), group, head_size, schedule) == whole)
          << "group " << group << ", chunks of " << schedule.chunk << ", " << schedule.threads
          << " threads";
    }
  }
}

// The tokens and logprobs of a seeded, penalised request on the tiny model.
Bits answer_bits(const cpu::Target& target, const Schedule& schedule) {
  constexpr int kPrompt = 40;
  constexpr int kLength = 60;
  const ModelConfig model_config = must(read_model_config(kTinyLlama));
  OpsConfig config = ops_config(model_config);
  config.block_size = schedule.block_size;
  config.max_sequences = schedule.neighbours + 1;
  config.max_tokens = config.max_sequences * schedule.chunk;
  config.max_positions = kLength;
  Rig rig(device_for(target, schedule.threads), config);
  const auto model =
      must(Model::load(model_config, *must(open_safetensors(kTinyLlama)), rig.ops(), {}));
  const std::vector<int32_t> lengths(config.max_sequences, kLength);
  const auto tables = shuffled_tables(lengths, config.block_size);
  rig.start(config.max_sequences * blocks_for(kLength, config.block_size));

  Bits bits;
  std::vector<TokenId> tokens = rig.random_tokens(kPrompt);
  for (int position = 0; position < kLength;) {
    const int count = std::clamp(kPrompt - position, 1, schedule.chunk);
    Step step;
    for (const auto& table : tables) {
      const auto own = std::span(tokens).subspan(position, count);
      const bool ours = &table == &tables.back();
      add_segment(step, ours ? own : std::span<const TokenId>(rig.random_tokens(count)), position,
                  table, config.block_size);
      Sample& sample = add_sample(step, count - 1);
      sample.prompt_length = kPrompt;
      sample.sampling = {
          .seed = 7, .top_p = 0.9F, .top_k = 50, .frequency_penalty = 0.5F, .logprobs = 1};
    }
    StepResult result;
    model->launch(step);
    must(model->collect(result));
    position += count;
    if (position < kPrompt) continue;
    const SampleResult& drawn = result.samples.back();
    tokens.push_back(drawn.token);
    bits.push_back(drawn.token);
    append_bits(std::array{drawn.logprob, drawn.top[0].logprob}, bits);
  }
  return bits;
}

TEST_P(Invariance, AnAnswerIsTheSameAloneAndAmong31Others) {
  const Bits alone = answer_bits(GetParam(), {1, 40, 16, 0});
  EXPECT_EQ(answer_bits(GetParam(), {3, 7, 32, 31}), alone);
  EXPECT_EQ(answer_bits(GetParam(), {2, 1, 16, 2}), alone);
}

// The tokens and logprobs drawn after each token of a text, `count` tokens a step.
Bits draft_bits(const cpu::Target& target, int count, float penalty) {
  constexpr int kLength = 20;
  constexpr LogitBias kBias = {.token = 7, .bias = 40};
  const ModelConfig model_config = must(read_model_config(kTinyLlama));
  OpsConfig config = ops_config(model_config);
  config.block_size = 16;
  config.max_sequences = config.max_tokens = count;
  config.max_positions = kLength;
  Rig rig(device_for(target, 2), config);
  const auto model =
      must(Model::load(model_config, *must(open_safetensors(kTinyLlama)), rig.ops(), {}));
  rig.start(2);

  Bits bits;
  const std::vector<TokenId> tokens(count, kBias.token);
  for (int position = 0; position < kLength; position += count) {
    Step step;
    add_segment(step, tokens, position, std::array<BlockId, 2>{1, 0}, config.block_size);
    for (int offset = 0; offset < count; ++offset) {
      Sample& sample = add_sample(step, offset, {&kBias, 1});
      sample.prompt_length = 0;
      sample.sampling = {.seed = 7, .frequency_penalty = penalty, .logprobs = 0};
    }
    StepResult result;
    model->launch(step);
    must(model->collect(result));
    for (const SampleResult& drawn : result.samples) {
      bits.push_back(drawn.token);
      append_bits({&drawn.logprob, 1}, bits);
    }
  }
  return bits;
}

// The biased token wins until its uses outweigh the bias, which would come too soon if a sample's
// penalty counted the drafts after it.
TEST_P(Invariance, ASegmentWithASampleForEachTokenDrawsWhatSingleStepsDo) {
  const Bits single = draft_bits(GetParam(), 1, 3);
  EXPECT_EQ(single[0], 7U);
  EXPECT_NE(single, draft_bits(GetParam(), 1, 0));
  EXPECT_EQ(draft_bits(GetParam(), 5, 3), single);
  EXPECT_EQ(draft_bits(GetParam(), 20, 3), single);
}

}  // namespace
}  // namespace takt
