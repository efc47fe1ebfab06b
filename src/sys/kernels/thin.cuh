// Drops the candidates that the CPU's non-maximum suppression is certain to drop, which are most of them. The CPU still
// runs it on the rest, so the result is the same.

constexpr int MAX_THINNED = 512;
constexpr int MAX_STRIDES = 4;
// An overlap this near the threshold is left to the CPU, which rounds differently.
constexpr float IOU_MARGIN = 0.02f;
// A smaller box drops no other, because rounding changes its overlaps by more.
constexpr float MIN_SIDE = 4;

struct Thinning {
    u32 rows;
    // The grids, with zeros after the last. There is none if the boxes are in pixels.
    u32 strides[MAX_STRIDES], columns[MAX_STRIDES], cells[MAX_STRIDES];
};

static_assert(sizeof(Thinning) == 52);

// In pixels of the input.
struct Rival {
    float left, top, right, bottom, score;
    u32 row, class_id;
    // Whether nothing can suppress it.
    u32 is_kept;
};

DEVICE float from_bits(u32 bits) { return __builtin_bit_cast(float, bits); }

DEVICE Rival rival(Candidate candidate, Thinning const& thinning) {
    Quad raw = candidate.raw_box, rest = candidate.row_class_score_number;
    float x = from_bits(raw[0]), y = from_bits(raw[1]), width = from_bits(raw[2]), height = from_bits(raw[3]);
    u32 cell = rest[0];
#pragma unroll
    for (int level = 0; level < MAX_STRIDES; level++) {
        if (cell < thinning.cells[level]) {
            float stride = thinning.strides[level];
            x = (x + cell % thinning.columns[level]) * stride, y = (y + cell / thinning.columns[level]) * stride;
            width = exponential(width) * stride, height = exponential(height) * stride;
            break;
        }
        cell -= thinning.cells[level];
    }
    return {x - width / 2, y - height / 2, x + width / 2, y + height / 2, from_bits(rest[2]), rest[0], rest[1], 0};
}

DEVICE float area(Rival const& it) { return (it.right - it.left) * (it.bottom - it.top); }

DEVICE float iou(Rival const& a, Rival const& b) {
    float width = __builtin_fminf(a.right, b.right) - __builtin_fmaxf(a.left, b.left);
    float height = __builtin_fminf(a.bottom, b.bottom) - __builtin_fmaxf(a.top, b.top);
    return width > 0 && height > 0 ? width * height / (area(a) + area(b) - width * height) : 0;
}

DEVICE bool precedes(Rival const& a, Rival const& b) { return a.score > b.score || (a.score == b.score && a.row < b.row); }

// The CPU skips a box that shows none of the picture, and then that box suppresses nothing.
DEVICE bool is_in_sight(Rival const& it, Window shown) {
    float x = (it.left + it.right) / 2 - shown.left, y = (it.top + it.bottom) / 2 - shown.top;
    bool is_large = it.right - it.left >= MIN_SIDE && it.bottom - it.top >= MIN_SIDE;
    return is_large && x >= 0 && x <= shown.width && y >= 0 && y <= shown.height;
}

// A block works on one picture, and moves the candidates that stay to the front of its list. They keep their numbers.
KERNEL thin(Thinning thinning, RunState const* run_states, Candidate* all) {
    SHARED Rival rivals[MAX_THINNED];
    SHARED u32 stayed;
    RunState const& run_state = run_states[picture()];
    u32 count = run_state.count;
    float limit = run_state.query.iou;
    // If most rows pass, the CPU must see that, to warn of a wrong preset.
    if (limit == 0 || count > MAX_THINNED || count > thinning.rows / 2) return;
    Candidate* candidates = all + u64(picture()) * thinning.rows;
    Candidate held[MAX_THINNED / THREADS];
    auto for_own = [&](auto each) {
#pragma unroll
        for (u32 turn = 0; turn < MAX_THINNED / THREADS; turn++) {
            if (u32 index = turn * THREADS + thread(); index < count) each(index, held[turn]);
        }
        barrier();
    };
    if (thread() == 0) stayed = 0;
    for_own([&](u32 index, Candidate& candidate) { rivals[index] = rival(candidate = candidates[index], thinning); });
    // Boxes of every class count here, because the config can make classes suppress each other.
    for_own([&](u32 index, Candidate&) {
        Rival const& own = rivals[index];
        bool is_kept = is_in_sight(own, run_state.query.window);
        for (u32 other = 0; other < count && is_kept; other++) {
            is_kept = !precedes(rivals[other], own) || iou(rivals[other], own) < limit - IOU_MARGIN;
        }
        rivals[index].is_kept = is_kept;
    });
    for_own([&](u32 index, Candidate& candidate) {
        Rival const& own = rivals[index];
        // A box that is not finite must reach the CPU, which reports it.
        bool stays = true;
        for (u32 other = 0; other < count && stays && is_finite(area(own)); other++) {
            Rival const& it = rivals[other];
            stays = !(it.is_kept && it.class_id == own.class_id && precedes(it, own) && iou(it, own) > limit + IOU_MARGIN);
        }
        if (stays) candidates[atomic_add(&stayed, 1)] = candidate;
    });
    for_own([&](u32 index, Candidate&) {
        if (index >= stayed) candidates[index] = {};
    });
}
