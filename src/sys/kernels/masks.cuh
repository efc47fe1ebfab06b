// The class of each cell of a map, and the masks of objects.

constexpr u32 MAX_MAP_CLASSES = 1023;
constexpr u32 MAX_PROTOTYPES = 256;

enum MapKind : u32 { SCORES, THRESHOLD, CLASS_IDS };

struct Map {
    Columns cells;
    u32 width, height, columns, classes;
    MapKind kind;
};

struct Prototypes {
    Columns planes, coefficients;
    u32 width, height, count;
};

struct MaskQuery {
    u32 picture, row;
    Window window;
    float edges[4];
};

static_assert(sizeof(Map) == 48);
static_assert(sizeof(Prototypes) == 64);
static_assert(sizeof(MaskQuery) == 40);

struct CellClass {
    u32 winner;
    float margin;
};

// Returns the class `map.classes`, one past the last, if a value is not finite or names no class.
DEVICE CellClass classify_cell(Map const& map, u32 cell, float threshold) {
    float best = -__builtin_inff(), second = best;
    u32 winner = 0, non_finite = 0;
    for_columns(map.cells, picture(), cell, 0, 1, map.columns, [&](u32 column, float score) {
        non_finite += !is_finite(score);
        second = __builtin_fmaxf(second, __builtin_fminf(score, best));
        if (score > best) best = score, winner = column;
    });
    if (non_finite) return {map.classes, 0};
    if (map.kind == SCORES) return {winner, best - second};
    if (map.kind == THRESHOLD) return {best > threshold, __builtin_fabsf(best - threshold)};
    return {best < 0 ? map.classes : u32(__builtin_fminf(best, map.classes)), 1};
}

// Blocks add their counts to `tallies`. The last block to finish moves those to `counts`, which leaves zeros for the
// next run.
KERNEL classify(Map map, RunState* run_states, Timestamps* timestamps, u32* tallies, u32* counts, u32* cells) {
    SHARED u32 block_counts[MAX_MAP_CLASSES + 1];
    SHARED bool is_last;
    RunState& run_state = run_states[picture()];
    if (!begin_postprocess(run_state, timestamps)) return;
    OutputQuery query = run_state.query;
    u32 bins = map.classes + 1;
    tallies += picture() * bins, counts += picture() * bins, cells += u64(picture()) * map.width * map.height;
    for (u32 i = thread(); i < bins; i += THREADS) block_counts[i] = 0;
    barrier();

    Window window = query.window;
    for (u32 i = block() * THREADS + thread(); i < window.width * window.height; i += blocks() * THREADS) {
        u32 cell = (window.top + i / window.width) * map.width + window.left + i % window.width;
        CellClass cell_class = classify_cell(map, cell, query.min_score);
        atomic_add(&block_counts[cell_class.winner], 1);
        if (query.wants_cells) {
            cells[i] = cell_class.winner | u32(to_half(__builtin_fminf(cell_class.margin, 65504))) << 16;
        }
    }
    barrier();
    for (u32 i = thread(); i < bins; i += THREADS) {
        if (block_counts[i]) atomic_add(&tallies[i], block_counts[i]);
    }
    __nvvm_membar_gl();
    barrier();
    if (thread() == 0) is_last = atomic_add(&run_state.count, 1) == u32(blocks() - 1);
    barrier();
    if (!is_last) return;
    for (u32 i = thread(); i < bins; i += THREADS) {
        counts[i] = __nvvm_atom_xchg_gen_i(reinterpret_cast<int*>(&tallies[i]), 0);
    }
}

DEVICE float overlap(u32 cell, float from, float to) {
    return __builtin_fmaxf(__builtin_fminf(to, cell + 1) - __builtin_fmaxf(from, cell), 0);
}

// A row of blocks works on one object, and each block writes its own part of the area. An empty window is no object.
KERNEL masks(Prototypes prototypes, MaskQuery const* queries, u32 const* wants_cells, float* areas, float* cells) {
    SHARED MaskQuery query;
    SHARED u32 writes_cells;
    SHARED float weights[MAX_PROTOTYPES];
    SHARED float sums[THREADS / WARP];
    u32 object = picture();
    copy_together(query, queries[object]);
    if (thread() == WARP) writes_cells = *wants_cells;
    barrier();
    Window window = query.window;
    if (window.width == 0) return;
    if (u32(thread()) < prototypes.count) {
        weights[thread()] = value(prototypes.coefficients, query.picture, query.row, thread());
    }
    barrier();

    float area = 0;
    cells += u64(object) * prototypes.width * prototypes.height;
    for (u32 i = block() * THREADS + thread(); i < window.width * window.height; i += blocks() * THREADS) {
        u32 x = window.left + i % window.width, y = window.top + i / window.width;
        float sum = 0;
        for_columns(prototypes.planes, query.picture, y * prototypes.width + x, 0, 1, prototypes.count,
                    [&](u32 column, float plane) { sum += plane * weights[column]; });
        if (sum > 0) area += overlap(x, query.edges[0], query.edges[2]) * overlap(y, query.edges[1], query.edges[3]);
        if (!is_finite(sum)) area = __builtin_nanf("");
        if (writes_cells) cells[i] = sum;
    }
    area = warp_sum(area, 1);
    if (thread() % WARP == 0) sums[thread() / WARP] = area;
    barrier();
    if (thread() != 0) return;
    for (int warp = 1; warp < THREADS / WARP; warp++) area += sums[warp];
    areas[object * blocks() + block()] = area;
}
