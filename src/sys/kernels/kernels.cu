// The kernels that run before and after the network: from a frame to a tensor, and from the outputs to what the decoder
// reads. After a change, run scripts/build-kernels. That needs only clang, so no CUDA header is included.

#include "common.cuh"

#include "prepare.cuh"
#include "smooth.cuh"
#include "straighten.cuh"

#include "outputs.cuh"
#include "filter.cuh"
#include "thin.cuh"
#include "masks.cuh"
#include "checksum.cuh"
#include "survey.cuh"
