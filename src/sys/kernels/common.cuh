// What all the kernels share. The structs must match those in src/types and arguments.rs; tests.rs compares their
// sizes.

#define KERNEL extern "C" __attribute__((global)) void
#define DEVICE static inline __attribute__((device, always_inline))
#define GLOBAL __attribute__((address_space(1)))
#define SHARED __attribute__((shared))

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using Quad = u32 __attribute__((vector_size(16)));

constexpr int THREADS = 256;
constexpr int WARP = 32;

enum Type : u32 { F32, F16, U8, I32, I64 };

struct Window {
    u32 left, top, width, height;
};

struct OutputQuery {
    float min_score, iou;
    u32 wants_cells;
    Window window;
};

// What the first kernel of a run passes to the last. It is in device memory, where reading it is cheap.
struct RunState {
    u64 began, prepared;
    u32 count, is_idle;
    OutputQuery query;
};

static_assert(sizeof(RunState) == 56);

DEVICE int thread() { return __nvvm_read_ptx_sreg_tid_x(); }
DEVICE int block() { return __nvvm_read_ptx_sreg_ctaid_x(); }
DEVICE int blocks() { return __nvvm_read_ptx_sreg_nctaid_x(); }
DEVICE int picture() { return __nvvm_read_ptx_sreg_ctaid_y(); }
DEVICE int min(int a, int b) { return a < b ? a : b; }
DEVICE int max(int a, int b) { return a > b ? a : b; }
DEVICE float clamp(float value, float low, float high) { return __builtin_fminf(__builtin_fmaxf(value, low), high); }
DEVICE float mix(float near, float far, float weight) { return near + (far - near) * weight; }
DEVICE u32 bits(float value) { return __builtin_bit_cast(u32, value); }
DEVICE bool is_finite(float value) { return (bits(value) & 0x7f800000) != 0x7f800000; }

// Not `__syncthreads`: clang 14 moves the load of a shared variable above that, if nothing takes its address.
DEVICE void barrier() { asm volatile("bar.sync 0;" ::: "memory"); }

// The threads from `first` on copy a word each.
template <typename T> DEVICE void copy_together(T& to, T const& from, u32 first = 0) {
    u32 word = thread() - first;
    if (word < sizeof(T) / 4) reinterpret_cast<u32*>(&to)[word] = reinterpret_cast<u32 const*>(&from)[word];
}

DEVICE u64 nanoseconds() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

DEVICE u16 to_half(float value) {
    u16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
}

DEVICE float from_half(u16 half) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
}
