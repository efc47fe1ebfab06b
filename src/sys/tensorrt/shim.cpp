// A C wrapper for TensorRT's C++ interface, and the only place that knows how its versions differ.
//
// build.rs compiles this once for each set of headers, and PERCH_SHIM names that copy's table. Nothing here
// links to TensorRT: the caller loads the libraries and passes their factory functions in.

#include <NvInfer.h>
#include <NvOnnxParser.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

#ifdef TRT_MAJOR_RTX
#define IS_RTX 1
#else
#define IS_RTX 0
#endif
#define AT_LEAST(major, minor) (IS_RTX || NV_TENSORRT_MAJOR * 100 + NV_TENSORRT_MINOR >= (major) * 100 + (minor))
#define HAS_NAMED_TENSORS AT_LEAST(8, 5)
#define IS_STRONGLY_TYPED AT_LEAST(11, 0)

using namespace nvinfer1;

namespace {

// These must match the declarations in shim.rs.
using Log = void (*)(int32_t severity, char const* text);
using Factory = void* (*)(void* logger, int32_t version);
using ParserFactory = void* (*)(void* network, void* logger, int version);

struct Bytes {
    void const* data;
    size_t len;
};

struct Sink {
    void* target;
    void (*write)(void* target, Bytes bytes);
};

constexpr int MAX_RANK = 8;
constexpr int32_t NO_DLA = -1;

struct Shape {
    int64_t sides[MAX_RANK];
    int32_t rank;
};

struct TensorHint {
    char const* name;
    // The magnitude that becomes 127 in INT8, or 0 for a tensor that must be computed in FP32.
    float range;
};

struct BuildRequest {
    Factory create_builder;
    ParserFactory create_parser;
    Bytes onnx;
    Bytes timing_cache;
    size_t workspace_bytes;
    // The minimum, optimum and maximum shape of the first input, if that stays open.
    Shape const* profile;
    // Sorted by name.
    TensorHint const* hints;
    size_t hint_count;
    int32_t dla;
    bool fp16;
    bool int8;
    bool with_library_tactics;
    bool may_vary;
    // The shim fills in the rest.
    bool varies;
    Sink plan;
    Sink new_timing_cache;
};

struct TensorInfo {
    char const* name;
    Shape shape;
    // For an open input: its minimum, optimum and maximum shape.
    Shape profile[3];
    int32_t data_type;
    bool is_input;
    bool is_linear;
};

constexpr OptProfileSelector SELECTORS[] = {OptProfileSelector::kMIN, OptProfileSelector::kOPT, OptProfileSelector::kMAX};

static_assert(Dims::MAX_DIMS == MAX_RANK);

Shape to_shape(Dims const& dims) {
    Shape shape{{}, dims.nbDims};
    for (int i = 0; i < dims.nbDims; i++) shape.sides[i] = dims.d[i];
    return shape;
}

Dims to_dims(Shape const& shape) {
    Dims dims{};
    dims.nbDims = shape.rank;
    for (int i = 0; i < shape.rank; i++) dims.d[i] = shape.sides[i];
    return dims;
}

bool is_open(Dims const& dims) {
    for (int i = 0; i < dims.nbDims; i++) {
        if (dims.d[i] < 0) return true;
    }
    return false;
}

struct Logger final : ILogger {
    Log forward = nullptr;
    void log(Severity severity, char const* text) noexcept override { forward(int32_t(severity), text); }
} logger;

// Members are destroyed from the last up, which is the order that TensorRT asks for.
struct Engine {
    std::unique_ptr<IRuntime> runtime;
    std::unique_ptr<ICudaEngine> engine;
#if IS_RTX
    std::unique_ptr<IRuntimeCache> kernels;
    std::unique_ptr<IRuntimeConfig> config;
#endif
};

template <typename T> std::unique_ptr<T> owned(T* pointer) { return std::unique_ptr<T>(pointer); }

bool write_to_sink(IHostMemory* memory, Sink sink) {
    if (!memory) return false;
    sink.write(sink.target, {memory->data(), memory->size()});
    delete memory;
    return true;
}

void set_log(Log forward) { logger.forward = forward; }

uint32_t network_flags() {
#if AT_LEAST(10, 0)
    return 0;
#else
    return 1U << uint32_t(NetworkDefinitionCreationFlag::kEXPLICIT_BATCH);
#endif
}

bool configure(IBuilderConfig& config, BuildRequest const& request) {
#if AT_LEAST(8, 4)
    config.setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, request.workspace_bytes);
#else
    config.setMaxWorkspaceSize(request.workspace_bytes);
#endif
#if !IS_STRONGLY_TYPED
    if (request.fp16) config.setFlag(BuilderFlag::kFP16);
    if (request.int8) config.setFlag(BuilderFlag::kINT8);
#endif
    if (request.dla != NO_DLA) {
        config.setDefaultDeviceType(DeviceType::kDLA);
        config.setDLACore(request.dla);
        config.setFlag(BuilderFlag::kGPU_FALLBACK);
    }
#if !IS_RTX
    // TF32 is on by default, and is not the FP32 that was asked for. Beside FP16, its kernels would only be more to time.
    // TensorRT for RTX ignores the flag.
    config.clearFlag(BuilderFlag::kTF32);
#endif
#if !AT_LEAST(10, 0)
    // An engine that may use these libraries loads them at every start, which takes seconds.
    uint32_t libraries = 1U << uint32_t(TacticSource::kCUBLAS) | 1U << uint32_t(TacticSource::kCUBLAS_LT)
        | 1U << uint32_t(TacticSource::kCUDNN);
    if (!request.with_library_tactics) config.setTacticSources(config.getTacticSources() & ~libraries);
#endif
#if IS_RTX
    // By default the engine would serve every RTX card, and no other GPU.
    return config.setNbComputeCapabilities(1) && config.setComputeCapability(ComputeCapability::kCURRENT, 0);
#else
    return true;
#endif
}

#if !IS_STRONGLY_TYPED
// The parser names each layer's output after the ONNX value that it computes.
bool apply_hints(INetworkDefinition& network, IBuilderConfig& config, BuildRequest const& request) {
    TensorHint const* end = request.hints + request.hint_count;
    auto precedes = [](TensorHint const& hint, char const* name) { return std::strcmp(hint.name, name) < 0; };
    for (int32_t i = 0; i < network.getNbLayers(); i++) {
        ILayer& layer = *network.getLayer(i);
        for (int32_t j = 0; j < layer.getNbOutputs(); j++) {
            ITensor* output = layer.getOutput(j);
            if (!output || output->getType() != DataType::kFLOAT) continue;
            TensorHint const* hint = std::lower_bound(request.hints, end, output->getName(), precedes);
            if (hint == end || std::strcmp(hint->name, output->getName()) != 0) continue;
            if (hint->range > 0) {
                if (!output->setDynamicRange(-hint->range, hint->range)) return false;
                continue;
            }
            layer.setOutputType(j, DataType::kFLOAT);
            // A cast or a selection has a first input of another type, and computes nothing that could overflow.
            ITensor* input = layer.getNbInputs() > 0 ? layer.getInput(0) : nullptr;
            if (input && input->getType() == DataType::kFLOAT) layer.setPrecision(DataType::kFLOAT);
            config.setFlag(BuilderFlag::kPREFER_PRECISION_CONSTRAINTS);
        }
    }
    return true;
}
#endif

bool build(BuildRequest* request) {
    auto builder = owned(static_cast<IBuilder*>(request->create_builder(&logger, NV_TENSORRT_VERSION)));
    if (!builder) return false;
    auto network = owned(builder->createNetworkV2(network_flags()));
    if (!network) return false;
    auto parser = owned(
        static_cast<nvonnxparser::IParser*>(request->create_parser(network.get(), &logger, NV_ONNX_PARSER_VERSION)));
    if (!parser) return false;
    if (!parser->parse(request->onnx.data, request->onnx.len)) {
        for (int i = 0; i < parser->getNbErrors(); i++) logger.log(ILogger::Severity::kERROR, parser->getError(i)->desc());
        return false;
    }
    for (int i = 0; request->may_vary && i < network->getNbOutputs(); i++) {
        request->varies = is_open(network->getOutput(i)->getDimensions());
        if (request->varies) return false;
    }
    // Declared first, as it must outlive the config.
    std::unique_ptr<ITimingCache> timings;
    auto config = owned(builder->createBuilderConfig());
    if (!config || !configure(*config, *request)) return false;
#if !IS_STRONGLY_TYPED
    if (!apply_hints(*network, *config, *request)) return false;
#endif
    if (request->profile) {
        // The builder owns it.
        IOptimizationProfile* profile = builder->createOptimizationProfile();
        for (int i = 0; i < 3; i++) {
            if (!profile->setDimensions(network->getInput(0)->getName(), SELECTORS[i], to_dims(request->profile[i]))) return false;
        }
        if (config->addOptimizationProfile(profile) < 0) return false;
    }
#if !IS_RTX
    timings.reset(config->createTimingCache(request->timing_cache.data, request->timing_cache.len));
    if (!timings || !config->setTimingCache(*timings, false)) {
        timings.reset(config->createTimingCache(nullptr, 0));
        if (!timings || !config->setTimingCache(*timings, false)) return false;
    }
#endif
    if (!write_to_sink(builder->buildSerializedNetwork(*network, *config), request->plan)) return false;
    if (timings) write_to_sink(timings->serialize(), request->new_timing_cache);
    return true;
}

int32_t count_dla_cores([[maybe_unused]] Factory create_runtime) {
#if IS_RTX
    return 0;
#else
    auto runtime = owned(static_cast<IRuntime*>(create_runtime(&logger, NV_TENSORRT_VERSION)));
    return runtime ? runtime->getNbDLACores() : 0;
#endif
}

bool register_plugins([[maybe_unused]] IPluginRegistry* (*get_registry)(), [[maybe_unused]] char const* path) {
#if AT_LEAST(8, 6)
    IPluginRegistry* registry = get_registry();
    return registry && registry->loadLibrary(path);
#else
    return false;
#endif
}

Engine* load(Factory create_runtime, Bytes plan, [[maybe_unused]] Bytes kernels, int32_t dla) {
    auto loaded = std::make_unique<Engine>();
    loaded->runtime.reset(static_cast<IRuntime*>(create_runtime(&logger, NV_TENSORRT_VERSION)));
    if (!loaded->runtime) return nullptr;
    if (dla != NO_DLA) loaded->runtime->setDLACore(dla);
    loaded->engine.reset(loaded->runtime->deserializeCudaEngine(plan.data, plan.len));
    if (!loaded->engine) return nullptr;
#if IS_RTX
    loaded->config.reset(loaded->engine->createRuntimeConfig());
    if (!loaded->config) return nullptr;
    for (int32_t i = 0; i < loaded->engine->getNbIOTensors(); i++) {
        if (!is_open(loaded->engine->getTensorShape(loaded->engine->getIOTensorName(i)))) continue;
        // Otherwise a graph would record the slow fallback kernels that run until the right ones are compiled.
        loaded->config->setDynamicShapesKernelSpecializationStrategy(DynamicShapesKernelSpecializationStrategy::kEAGER);
    }
    loaded->kernels.reset(loaded->config->createRuntimeCache());
    if (!loaded->kernels) return nullptr;
    if (kernels.len > 0 && !loaded->kernels->deserialize(kernels.data, kernels.len)) return nullptr;
    if (!loaded->config->setRuntimeCache(*loaded->kernels)) return nullptr;
#endif
    return loaded.release();
}

void unload(Engine* engine) { delete engine; }

void save_kernels([[maybe_unused]] Engine* engine, [[maybe_unused]] Sink sink) {
#if IS_RTX
    write_to_sink(engine->kernels->serialize(), sink);
#endif
}

#if !HAS_NAMED_TENSORS
// Each profile has its own bindings, and only the first profile is used.
int32_t count_bindings(ICudaEngine const& engine) { return engine.getNbBindings() / engine.getNbOptimizationProfiles(); }
#endif

// False when `index` is past the last tensor.
bool describe(Engine* loaded, int32_t index, TensorInfo* info) {
    ICudaEngine& engine = *loaded->engine;
#if HAS_NAMED_TENSORS
    if (index >= engine.getNbIOTensors()) return false;
    info->name = engine.getIOTensorName(index);
    Dims dims = engine.getTensorShape(info->name);
    info->data_type = int32_t(engine.getTensorDataType(info->name));
    info->is_input = engine.getTensorIOMode(info->name) == TensorIOMode::kINPUT;
    info->is_linear = engine.getTensorFormat(info->name) == TensorFormat::kLINEAR;
    auto bound = [&](OptProfileSelector which) { return engine.getProfileShape(info->name, 0, which); };
#else
    if (index >= count_bindings(engine)) return false;
    info->name = engine.getBindingName(index);
    Dims dims = engine.getBindingDimensions(index);
    info->data_type = int32_t(engine.getBindingDataType(index));
    info->is_input = engine.bindingIsInput(index);
    info->is_linear = engine.getBindingFormat(index) == TensorFormat::kLINEAR;
    auto bound = [&](OptProfileSelector which) { return engine.getProfileDimensions(index, 0, which); };
#endif
    info->shape = to_shape(dims);
    for (int i = 0; i < 3; i++) info->profile[i] = to_shape(info->is_input && is_open(dims) ? bound(SELECTORS[i]) : dims);
    return true;
}

IExecutionContext* create_context(Engine* loaded) {
#if IS_RTX
    return loaded->engine->createExecutionContext(loaded->config.get());
#else
    return loaded->engine->createExecutionContext();
#endif
}

void destroy_context(IExecutionContext* context) { delete context; }

bool set_input_shape(IExecutionContext* context, int32_t index, Shape const* shape) {
#if !AT_LEAST(10, 0)
    // Only an engine's first context gets a profile automatically.
    if (context->getOptimizationProfile() != 0 && !context->setOptimizationProfile(0)) return false;
#endif
#if HAS_NAMED_TENSORS
    return context->setInputShape(context->getEngine().getIOTensorName(index), to_dims(*shape));
#else
    return context->setBindingDimensions(index, to_dims(*shape));
#endif
}

void get_shape(IExecutionContext* context, int32_t index, Shape* shape) {
#if HAS_NAMED_TENSORS
    *shape = to_shape(context->getTensorShape(context->getEngine().getIOTensorName(index)));
#else
    *shape = to_shape(context->getBindingDimensions(index));
#endif
}

// `addresses` has one entry for each tensor, in the order of `describe`.
bool enqueue(IExecutionContext* context, void* const* addresses, cudaStream_t stream) {
#if HAS_NAMED_TENSORS
    ICudaEngine const& engine = context->getEngine();
    for (int32_t i = 0; i < engine.getNbIOTensors(); i++) {
        if (!context->setTensorAddress(engine.getIOTensorName(i), addresses[i])) return false;
    }
    return context->enqueueV3(stream);
#else
    ICudaEngine const& engine = context->getEngine();
    std::vector<void*> bindings(addresses, addresses + count_bindings(engine));
    bindings.resize(engine.getNbBindings());
    return context->enqueueV2(bindings.data(), stream, nullptr);
#endif
}

}  // namespace

struct Shim {
    int32_t major, minor;
    bool is_rtx, is_strongly_typed, has_library_tactics;
    void* functions[13];
};

extern "C" Shim const PERCH_SHIM = {
    NV_TENSORRT_MAJOR,
    NV_TENSORRT_MINOR,
    IS_RTX,
    IS_STRONGLY_TYPED,
    !AT_LEAST(10, 0),
    {(void*)set_log, (void*)build, (void*)load, (void*)unload, (void*)save_kernels, (void*)describe,
     (void*)create_context, (void*)destroy_context, (void*)enqueue, (void*)set_input_shape, (void*)get_shape,
     (void*)count_dla_cores, (void*)register_plugins},
};
