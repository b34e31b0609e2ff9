#pragma once

#include <gtest/gtest.h>

#include <string>

#include "tests/ops/device.h"

namespace takt {

// A back end's test links takt_op_suite and takt_logit_suite, and for each suite writes:
//   INSTANTIATE_TEST_SUITE_P(Cpu, OpSuite, testing::Values(Device{...}), device_name);

// Each op against a double-precision reference.
class OpSuite : public testing::TestWithParam<Device> {};

// Whole models against Hugging Face transformers.
class LogitSuite : public testing::TestWithParam<Device> {};

inline std::string device_name(const testing::TestParamInfo<Device>& info) {
  return info.param.name;
}

}  // namespace takt
