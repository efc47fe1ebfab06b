// Converts a frame into the network's input tensor.

constexpr int STAGE_BYTES = 16384;

enum Format : u32 { YUYV, UYVY, NV12, GREY, THREE_BYTES, NO_FRAME };

struct Axis {
    int first, last;
    float step;
    int origin, resized, start, end, len, tensor_step;
};

struct Sampling {
    Axis x, y;
    int tensor_origin;
    u32 channels, channel_step, radius;
    float colour[3][4];
    float pad;
    float scale[3], bias[3];
};

struct FrameDescriptor {
    u64 pixels, chroma;
    u32 stride, chroma_stride;
    Format format;
    u32 is_on_device;
    OutputQuery query;
    Sampling sampling;
};

struct InputTensor {
    void* values;
    Type type;
};

static_assert(sizeof(FrameDescriptor) == 224);
static_assert(sizeof(InputTensor) == 16);

struct Taps {
    int near, far;
    float weight;
};

DEVICE Taps taps(Axis const& axis, int position) {
    long long halves = (2ll * (position - axis.origin) + 1) * (axis.last - axis.first + 1);
    float at = float(halves - axis.resized) / float(2 * axis.resized), before = __builtin_floorf(at);
    int near = axis.first + int(before);
    return {min(max(near, axis.first), axis.last), min(near + 1, axis.last), at - before};
}

// Part of a source row, in whole 16-byte words. Buffers are whole pages, so the words lie inside them.
struct Span {
    GLOBAL Quad const* words;
    int count;
    int shift;  // Added to a byte's index in the row, this gives its index in the copy.
};

DEVICE Span span(u64 row, int from, int to) {
    u64 first = (row + from) & ~15ull;
    return {(GLOBAL Quad const*)first, int((row + to + 15 - first) / 16), int(row - first)};
}

// Added to a byte's index in its row, these give its index in shared memory.
struct Staged {
    int upper, lower;
};

// Copies two spans to shared memory. Mapped memory is uncached and, on a desktop, across a bus. So it is read once, in
// wide words, and both loads are issued before either is waited for. The first copy starts at byte `at` of `words`, and
// the second `capacity` bytes later.
DEVICE Staged stage(Span upper, Span lower, Quad* words, int at, int capacity) {
    bool is_one_row = upper.words == lower.words && upper.shift == lower.shift;
    if (is_one_row) lower.count = 0;
    for (int word = thread(); word < upper.count || word < lower.count; word += THREADS) {
        Quad above = {}, below = {};
        if (word < upper.count) above = upper.words[word];
        if (word < lower.count) below = lower.words[word];
        words[at / 16 + word] = above;
        words[(at + capacity) / 16 + word] = below;
    }
    return {at + upper.shift, at + lower.shift + (is_one_row ? 0 : capacity)};
}

DEVICE int pixel_bytes(Format format) { return format == THREE_BYTES ? 3 : format <= UYVY ? 2 : 1; }
DEVICE bool holds_levels(Format format) { return format >= GREY; }
DEVICE int row_capacity(Format format) { return format == NV12 ? STAGE_BYTES / 4 : STAGE_BYTES / 2; }

// How many pixels of a row can be staged at once. The margin covers alignment at both ends, and whole chroma pairs.
DEVICE int stage_pixels(Format format) { return (row_capacity(format) - 32) / pixel_bytes(format) - 8; }

struct Rows {
    Staged first, chroma;
};

// Copies the pixels in `from..to` of two rows to shared memory. The two rows may be the same.
DEVICE Rows stage_rows(FrameDescriptor const& frame, int upper, int lower, int from, int to, Quad* words) {
    int bytes = pixel_bytes(frame.format), spacing = row_capacity(frame.format);
    int pairs_from = from & ~1, pairs_to = (to + 1) & ~1;
    if (frame.format <= UYVY) from = pairs_from, to = pairs_to;
    Span above = span(frame.pixels + u64(upper) * frame.stride, from * bytes, to * bytes);
    Span below = span(frame.pixels + u64(lower) * frame.stride, from * bytes, to * bytes);
    Rows rows = {stage(above, below, words, 0, spacing), {}};
    if (frame.format == NV12) {
        above = span(frame.chroma + u64(upper >> 1) * frame.chroma_stride, pairs_from, pairs_to);
        below = span(frame.chroma + u64(lower >> 1) * frame.chroma_stride, pairs_from, pairs_to);
        rows.chroma = stage(above, below, words, 2 * spacing, spacing);
    }
    barrier();
    return rows;
}

struct Pixel {
    float component[3];
};

DEVICE Pixel read(Format format, u8 const* copy, int row, int chroma_row, int x) {
    int pair = row + (x >> 1) * 4, uv = chroma_row + (x & ~1);
    switch (format) {
    case YUYV: return {{float(copy[row + 2 * x]), float(copy[pair + 1]), float(copy[pair + 3])}};
    case UYVY: return {{float(copy[row + 2 * x + 1]), float(copy[pair]), float(copy[pair + 2])}};
    case NV12: return {{float(copy[row + x]), float(copy[uv]), float(copy[uv + 1])}};
    case GREY: return {{float(copy[row + x]), 0, 0}};
    default: return {{float(copy[row + 3 * x]), float(copy[row + 3 * x + 1]), float(copy[row + 3 * x + 2])}};
    }
}

DEVICE void write(InputTensor tensor, Sampling const& s, int x, int y, u32 channel, float level) {
    float value = level * s.scale[channel] + s.bias[channel];
    u64 start = u64(picture() * s.channels) * (s.x.len * s.y.len) + channel * s.channel_step;
    u64 index = start + (s.tensor_origin + x * s.x.tensor_step + y * s.y.tensor_step);
    if (tensor.type == F32) static_cast<float*>(tensor.values)[index] = value;
    if (tensor.type == F16) static_cast<u16*>(tensor.values)[index] = to_half(value);
    if (tensor.type == U8) static_cast<u8*>(tensor.values)[index] = u8(__builtin_rintf(clamp(value, 0, 255)));
}

DEVICE void write_pixel(InputTensor tensor, Sampling const& s, int x, int y, Pixel pixel) {
    for (u32 channel = 0; channel < 3 && channel < s.channels; channel++) {
        float const *w = s.colour[channel], *parts = pixel.component;
        float level = w[0] * parts[0] + w[1] * parts[1] + w[2] * parts[2] + w[3];
        write(tensor, s, x, y, channel, __builtin_rintf(clamp(level, 0, 255)));
    }
}

DEVICE float bilinear(float const* four, float across, float down) {
    return mix(mix(four[0], four[1], across), mix(four[2], four[3], across), down);
}

// Bilinear interpolation in OpenCV's fixed point, dropping the same bits as it does.
DEVICE float bilinear_fixed_point(float const* four, float across, float down) {
    auto whole = [](float share) { return int(__builtin_rintf(share * 2048)); };
    auto along = [&](int at) { return (int(four[at]) * whole(1 - across) + int(four[at + 1]) * whole(across)) >> 4; };
    return ((whole(1 - down) * along(0) >> 16) + (whole(down) * along(2) >> 16) + 2) >> 2;
}

DEVICE Pixel interpolate(Format format, u8 const* bytes, Rows rows, Taps columns, float down) {
    Pixel a = read(format, bytes, rows.first.upper, rows.chroma.upper, columns.near);
    Pixel b = read(format, bytes, rows.first.upper, rows.chroma.upper, columns.far);
    Pixel c = read(format, bytes, rows.first.lower, rows.chroma.lower, columns.near);
    Pixel d = read(format, bytes, rows.first.lower, rows.chroma.lower, columns.far);
    Pixel mixed;
    for (int i = 0; i < 3; i++) {
        float four[] = {a.component[i], b.component[i], c.component[i], d.component[i]};
        mixed.component[i] = holds_levels(format) ? bilinear_fixed_point(four, columns.weight, down)
                                                  : bilinear(four, columns.weight, down);
    }
    return mixed;
}

DEVICE bool keeps_scale(Axis const& axis) { return axis.last - axis.first + 1 == axis.resized; }

// Device memory is cached, so each thread reads its own pixels, with no staging and no barrier. Only the format is a
// constant, so that the twelve loads of a pixel are issued together.
template <Format format> DEVICE void resample_in_place(FrameDescriptor const& frame, InputTensor tensor) {
    Sampling const& s = frame.sampling;
    u8 const* bytes = (u8 const*)(GLOBAL u8 const*)frame.pixels;
    int stride = frame.stride, chroma = frame.chroma - frame.pixels, chroma_stride = frame.chroma_stride;
    u32 width = s.x.end - s.x.start, count = width * (s.y.end - s.y.start);
    // Most tiles have the input's size, so each of their pixels is one of the frame's.
    bool is_copy = keeps_scale(s.x) && keeps_scale(s.y);
    for (u32 index = block() * THREADS + thread(); index < count; index += blocks() * THREADS) {
        int x = s.x.start + index % width, y = s.y.start + index / width;
        if (is_copy) {
            int column = s.x.first + x - s.x.origin, row = s.y.first + y - s.y.origin;
            write_pixel(tensor, s, x, y, read(format, bytes, row * stride, chroma + (row >> 1) * chroma_stride, column));
            continue;
        }
        Taps down = taps(s.y, y);
        Rows rows = {{down.near * stride, down.far * stride},
                     {chroma + (down.near >> 1) * chroma_stride, chroma + (down.far >> 1) * chroma_stride}};
        write_pixel(tensor, s, x, y, interpolate(format, bytes, rows, taps(s.x, x), down.weight));
    }
}

// Resamples one row of the picture, in as many pieces as shared memory needs.
DEVICE void resample(FrameDescriptor const& frame, int y, Quad* words, InputTensor tensor) {
    Sampling const& s = frame.sampling;
    Format format = frame.format;
    int piece = 1 + int(stage_pixels(format) / __builtin_fmaxf(s.x.step, 1));
    u8 const* copy = reinterpret_cast<u8 const*>(words);
    Taps rows = taps(s.y, y);
    // This halves the reading at an odd whole ratio, such as from 1080 rows to 360.
    if (rows.weight == 0) rows.far = rows.near;

    for (int begin = s.x.start; begin < s.x.end; begin += piece) {
        int end = min(begin + piece, s.x.end);
        int from = taps(s.x, begin).near, to = taps(s.x, end - 1).far + 1;
        Rows staged = stage_rows(frame, rows.near, rows.far, from, to, words);
        for (int x = begin + thread(); x < end; x += THREADS) {
            write_pixel(tensor, s, x, y, interpolate(format, copy, staged, taps(s.x, x), rows.weight));
        }
        barrier();
    }
}

DEVICE void pad(Sampling const& s, int y, InputTensor tensor) {
    bool shows_picture = y >= s.y.start && y < s.y.end;
    for (int x = thread(); x < s.x.len; x += THREADS) {
        if (shows_picture && x >= s.x.start && x < s.x.end) continue;
        for (u32 channel = 0; channel < s.channels; channel++) write(tensor, s, x, y, channel, s.pad);
    }
}

// Copies this block's descriptor to shared memory. Returns whether its place in the batch has a frame.
DEVICE bool load_descriptor(FrameDescriptor const* descriptors, FrameDescriptor& frame) {
    copy_together(frame, descriptors[picture()]);
    barrier();
    return frame.format != NO_FRAME;
}

// Loads the descriptor, and also resets the run's state. The first kernel of a run calls this.
DEVICE bool begin_preprocess(FrameDescriptor const* descriptors, FrameDescriptor& frame, RunState& run_state) {
    bool is_first_thread = block() == 0 && thread() == 0;
    if (is_first_thread) run_state.began = nanoseconds();
    bool has_frame = load_descriptor(descriptors, frame);
    if (is_first_thread) run_state.count = 0, run_state.is_idle = !has_frame, run_state.query = frame.query;
    return has_frame;
}

DEVICE void finish_preprocess(RunState& run_state) {
    if (thread() == 0) __nvvm_atom_max_gen_ull(&run_state.prepared, nanoseconds());
}

// A block works on whole rows of one picture's tensor, counted along the frame as it is stored.
KERNEL prepare(FrameDescriptor const* descriptors, InputTensor tensor, RunState* run_states) {
    SHARED Quad words[STAGE_BYTES / 16];
    SHARED FrameDescriptor frame;
    if (!begin_preprocess(descriptors, frame, run_states[picture()])) return;
    Sampling const& s = frame.sampling;
    // For a mapped frame, half of the blocks only pad, so that padding is done while the others wait for the frame.
    int half = blocks() / 2;
    if (frame.is_on_device) {
        for (int y = block(); y < s.y.len; y += blocks()) pad(s, y, tensor);
        if (frame.format == YUYV) resample_in_place<YUYV>(frame, tensor);
        if (frame.format == UYVY) resample_in_place<UYVY>(frame, tensor);
        if (frame.format == NV12) resample_in_place<NV12>(frame, tensor);
        if (frame.format == GREY) resample_in_place<GREY>(frame, tensor);
        if (frame.format == THREE_BYTES) resample_in_place<THREE_BYTES>(frame, tensor);
    } else if (block() < half) {
        for (int y = s.y.start + block(); y < s.y.end; y += half) resample(frame, y, words, tensor);
    } else {
        for (int y = block() - half; y < s.y.len; y += half) pad(s, y, tensor);
    }
    finish_preprocess(run_states[picture()]);
}
