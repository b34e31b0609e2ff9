#include "checks/faulty_kernels.h"

namespace takt::emulator {

__global__ void __launch_bounds__(384, 1) trade_registers(bool gives_up, int* out) {
  if (threadIdx.x >= 128) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    *out = 1;
  } else if (gives_up) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
  }
}

}  // namespace takt::emulator
