// Colour histograms of boxes, and a grid of mean colours. src/vision/survey.rs has the same arithmetic.

constexpr int PATCH_COLUMNS = 8;
constexpr int PATCH_ROWS = 32;
constexpr int BANDS = 4;
constexpr int BINS = 8;
constexpr int CHROMA_BIN_LEVELS = 12;
constexpr int CELL_SAMPLES = 4;
constexpr int HISTOGRAM_LEN = BANDS * 3 * BINS;

struct Component {
    u64 offset, stride;
    u32 step, x_shift, y_shift;
    int weights[3];
};

struct PixelReader {
    Component components[3];
    int biases[3];
    u32 width, height;
};

struct Patch {
    int first[2], across[2], down[2];
};

struct HistogramRequest {
    u64 frame;
    PixelReader reader;
    u32 patches;
};

static_assert(sizeof(HistogramRequest) == 160);
static_assert(sizeof(PixelReader) == 144);
static_assert(sizeof(Patch) == 24);
static_assert(PATCH_COLUMNS * PATCH_ROWS == THREADS);

DEVICE int level_of(u64 frame, Component const& it, u32 x, u32 y) {
    return ((GLOBAL u8 const*)frame)[it.offset + (y >> it.y_shift) * it.stride + (x >> it.x_shift) * it.step];
}

// Each thread adds one of the box's points.
DEVICE void add_points(u64 frame, PixelReader const& reader, Patch const& patch, u32* bins) {
    int row = thread() / PATCH_COLUMNS, column = thread() % PATCH_COLUMNS;
    auto along = [&](int axis, int len) {
        return min(max((patch.first[axis] + column * patch.across[axis] + row * patch.down[axis]) >> 8, 0), len - 1);
    };
    int x = along(0, reader.width), y = along(1, reader.height), stored[3];
#pragma unroll
    for (int at = 0; at < 3; at++) stored[at] = level_of(frame, reader.components[at], x, y);
#pragma unroll
    for (int channel = 0; channel < 3; channel++) {
        int level = reader.biases[channel];
#pragma unroll
        for (int at = 0; at < 3; at++) level += reader.components[at].weights[channel] * stored[at];
        int place = channel == 0 ? int(__nvvm_sqrt_rn_f(float(max(level, 0))) * 9) - 256
                                 : level / CHROMA_BIN_LEVELS + (BINS - 1) * 128;
        place = min(max(place, 0), (BINS - 1) * 256 - 1);
        u32* pair = bins + (row / (PATCH_ROWS / BANDS) * 3 + channel) * BINS + place / 256;
        atomic_add(pair, 256 - place % 256);
        atomic_add(pair + 1, place % 256);
    }
}

// A block makes one box's histogram at a time. `patches` has room for a patch for each block, used or not.
KERNEL histograms(HistogramRequest const* request, Patch const* patches, u16* all) {
    SHARED u32 bins[HISTOGRAM_LEN];
    SHARED HistogramRequest asked;
    SHARED Patch patch;
    copy_together(asked, *request, WARP);
    u32 index = block();
    do {
        if (thread() < HISTOGRAM_LEN) bins[thread()] = 0;
        copy_together(patch, patches[index]);
        barrier();
        if (index >= asked.patches) return;
        add_points(asked.frame, asked.reader, patch, bins);
        barrier();
        if (thread() < HISTOGRAM_LEN) all[index * HISTOGRAM_LEN + thread()] = bins[thread()];
        index += blocks();
    } while (index < asked.patches);
}

// Each thread makes one cell.
KERNEL cell_colours(u64 frame, PixelReader reader, u32 columns, u32 rows, u32* cells) {
    u32 cell = block() * THREADS + thread(), sums[3] = {};
    if (cell >= columns * rows) return;
    auto pixel = [](u32 point, u32 count, u32 len) { return (2 * point + 1) * len / (2 * count * CELL_SAMPLES); };
    for (int down = 0; down < CELL_SAMPLES; down++) {
        u32 y = pixel(cell / columns * CELL_SAMPLES + down, rows, reader.height);
#pragma unroll
        for (int across = 0; across < CELL_SAMPLES; across++) {
            u32 x = pixel(cell % columns * CELL_SAMPLES + across, columns, reader.width);
#pragma unroll
            for (int at = 0; at < 3; at++) sums[at] += level_of(frame, reader.components[at], x, y);
        }
    }
    constexpr u32 POINTS = CELL_SAMPLES * CELL_SAMPLES;
    cells[cell] = sums[0] / POINTS | sums[1] / POINTS << 8 | sums[2] / POINTS << 16;
}
