// Stands between ncnn and Vulkan. It passes every call on unchanged, and while a trace is open it notes what happened.
// It knows nothing of layers: the host makes sense of the events, which docs/internals/protocol.md defines.
// An agent calls ncnn from one thread, so nothing here is locked.
#include "timestamps.h"

enum { WITH_MEMORY = 1, WITH_TIMESTAMPS = 2 };
enum { MARK, DISPATCH, COPY, FROM_HOST, TO_HOST, SUBMIT, WAITED, READY, RELEASE, SHADER, USED, FREED, CLOCK_INFO, END };
enum { MOST_GPUS = 32 };

typedef struct {
  int64_t kind, time, handle, amount, begin, end;
} Event;

static Gpu gpus[MOST_GPUS];
static int gpu_count;
static Handle bound_pipeline;

static struct {
  _Bool open, overflowed;
  int wanted;
  Event* events;
  size_t count, room;
  Gpu* gpu;            // the one that takes timestamps
  int32_t last_query;  // of the command buffer that is being recorded
  int64_t own_time;    // what timestamps have cost the host. The events' clock stands still meanwhile
} trace;

// Adds an event to an open trace. Returns it, or NULL.
static Event* note(int kind, uint64_t handle, uint64_t amount) {
  if (!trace.open) return NULL;
  if (trace.count == trace.room) {
    Event* larger = realloc(trace.events, (2 * trace.room + 1024) * sizeof(Event));
    if (!larger) {
      trace.overflowed = 1;
      return NULL;
    }
    trace.events = larger;
    trace.room = 2 * trace.room + 1024;
  }
  Event* event = &trace.events[trace.count++];
  event->kind = kind, event->time = now() - trace.own_time, event->handle = handle, event->amount = amount;
  event->begin = event->end = NO_QUERY;
  return event;
}

static void stamp(Object commands) {
  int64_t started = now();
  trace.last_query = write_timestamp(trace.gpu, commands);
  trace.own_time += now() - started;
}

// One timestamp ends a command and begins the next, so only a command buffer's first needs one before it.
static void before_command(Object commands) {
  if (trace.gpu && trace.last_query == NO_QUERY) stamp(commands);
}

static void after_command(Object commands, int kind, Handle pipeline, uint64_t groups) {
  Event* event = note(kind, pipeline, groups);
  if (!event || !trace.gpu) return;
  event->begin = trace.last_query;
  stamp(commands);
  event->end = trace.last_query;
}

static Result noted_after(Result result, int kind) {
  note(kind, 0, 0);
  return result;
}

static Result VKAPI CreateDevice(Object physical, const void* info, const void* allocator, Object* device) {
  Result result = vk.CreateDevice(physical, info, allocator, device);
  if (!result && gpu_count < MOST_GPUS) {
    gpus[gpu_count].physical = physical;
    gpus[gpu_count++].device = *device;
  }
  return result;
}

// Each extraction makes a pool, which tells the device and the queue family that it will use.
static Result VKAPI CreateCommandPool(Object device, const CommandPoolInfo* info, const void* allocator, Handle* pool) {
  for (int index = gpu_count - 1; index >= 0 && !trace.gpu && trace.wanted & WITH_TIMESTAMPS; index--) {
    if (gpus[index].device != device) continue;
    trace.gpu = &gpus[index];
    if (!trace.gpu->queue) open_timestamps(trace.gpu, info->family);
  }
  return vk.CreateCommandPool(device, info, allocator, pool);
}

static Result VKAPI BeginCommandBuffer(Object commands, const BeginInfo* info) {
  trace.last_query = NO_QUERY;
  return noted_after(vk.BeginCommandBuffer(commands, info), READY);
}

static Result VKAPI CreateFence(Object device, const void* info, const void* allocator, Handle* fence) {
  return noted_after(vk.CreateFence(device, info, allocator, fence), READY);
}

static Result VKAPI ResetFences(Object device, uint32_t count, const Handle* fences) {
  return noted_after(vk.ResetFences(device, count, fences), READY);
}

static Result VKAPI ResetCommandBuffer(Object commands, uint32_t flags) {
  note(RELEASE, 0, 0);
  return vk.ResetCommandBuffer(commands, flags);
}

static void VKAPI DestroyFence(Object device, Handle fence, const void* allocator) {
  note(RELEASE, 0, 0);
  vk.DestroyFence(device, fence, allocator);
}

static Result VKAPI QueueSubmit(Object queue, uint32_t count, const SubmitInfo* submits, Handle fence) {
  note(SUBMIT, 0, 0);
  return vk.QueueSubmit(queue, count, submits, fence);
}

static Result VKAPI WaitForFences(Object device, uint32_t count, const Handle* fences, uint32_t all, uint64_t timeout) {
  return noted_after(vk.WaitForFences(device, count, fences, all, timeout), WAITED);
}

static void VKAPI CmdBindPipeline(Object commands, uint32_t point, Handle pipeline) {
  bound_pipeline = pipeline;
  vk.CmdBindPipeline(commands, point, pipeline);
}

static void VKAPI CmdDispatch(Object commands, uint32_t x, uint32_t y, uint32_t z) {
  before_command(commands);
  vk.CmdDispatch(commands, x, y, z);
  after_command(commands, DISPATCH, bound_pipeline, x ^ (uint64_t)y << 21 ^ (uint64_t)z << 42);
}

static void VKAPI CmdCopyBuffer(Object commands, Handle from, Handle to, uint32_t count, const void* regions) {
  before_command(commands);
  vk.CmdCopyBuffer(commands, from, to, count, regions);
  after_command(commands, COPY, 0, 0);
}

static void VKAPI CmdCopyImage(Object commands, Handle from, uint32_t from_layout, Handle to, uint32_t to_layout,
                               uint32_t count, const void* regions) {
  before_command(commands);
  vk.CmdCopyImage(commands, from, from_layout, to, to_layout, count, regions);
  after_command(commands, COPY, 0, 0);
}

static void VKAPI CmdCopyBufferToImage(Object commands, Handle from, Handle to, uint32_t layout, uint32_t count,
                                       const void* regions) {
  before_command(commands);
  vk.CmdCopyBufferToImage(commands, from, to, layout, count, regions);
  after_command(commands, COPY, 0, 0);
}

static void VKAPI CmdCopyImageToBuffer(Object commands, Handle from, uint32_t layout, Handle to, uint32_t count,
                                       const void* regions) {
  before_command(commands);
  vk.CmdCopyImageToBuffer(commands, from, layout, to, count, regions);
  after_command(commands, COPY, 0, 0);
}

// ncnn guards every blob and weight with a barrier. So these show the transfers, and how far each buffer is filled.
static void VKAPI CmdPipelineBarrier(Object commands, uint32_t stages_before, uint32_t stages_after, uint32_t flags,
                                     uint32_t memory_count, const void* memory, uint32_t buffer_count,
                                     const BufferBarrier* buffers, uint32_t image_count, const void* images) {
  for (uint32_t index = 0; trace.open && index < buffer_count; index++) {
    const BufferBarrier* barrier = &buffers[index];
    if (barrier->access_after & HOST_READ)
      note(TO_HOST, 0, 0);
    else if (barrier->access_before & HOST_WRITE)
      note(FROM_HOST, 0, 0);
    if (trace.wanted & WITH_MEMORY) note(USED, barrier->buffer, barrier->offset + barrier->size);
  }
  vk.CmdPipelineBarrier(commands, stages_before, stages_after, flags, memory_count, memory, buffer_count, buffers,
                        image_count, images);
}

static Result VKAPI BindImageMemory(Object device, Handle image, Handle memory, uint64_t offset) {
  if (trace.wanted & WITH_MEMORY) {
    Requirements needs;
    vk.GetImageMemoryRequirements(device, image, &needs);
    note(USED, ~memory, offset + needs.size);  // inverted, since a buffer's handle may have the same value
  }
  return vk.BindImageMemory(device, image, memory, offset);
}

static void VKAPI DestroyBuffer(Object device, Handle buffer, const void* allocator) {
  if (trace.wanted & WITH_MEMORY) note(FREED, buffer, 0);
  vk.DestroyBuffer(device, buffer, allocator);
}

static void VKAPI FreeMemory(Object device, Handle memory, const void* allocator) {
  if (trace.wanted & WITH_MEMORY) note(FREED, ~memory, 0);
  vk.FreeMemory(device, memory, allocator);
}

static Result VKAPI CreateShaderModule(Object device, const void* info, const void* allocator, Handle* module) {
  int64_t started = now();
  Result result = vk.CreateShaderModule(device, info, allocator, module);
  note(SHADER, 0, now() - started);
  return result;
}

static Result VKAPI CreateComputePipelines(Object device, Handle cache, uint32_t count, const void* infos,
                                           const void* allocator, Handle* pipelines) {
  int64_t started = now();
  Result result = vk.CreateComputePipelines(device, cache, count, infos, allocator, pipelines);
  for (uint32_t index = 0; !result && index < count; index++)
    note(SHADER, pipelines[index], index ? 0 : now() - started);
  return result;
}

#define FIND(result, name, ...) vk.name = vk.GetInstanceProcAddr(instance, "vk" #name);
#define OFFER(result, name, ...) \
  if (!strcmp(wanted, "vk" #name)) return (void*)(result(VKAPI*)(__VA_ARGS__)){name};

// What ncnn takes from its driver. It asks for all of core Vulkan in this way.
EXPORT void* VKAPI vkGetInstanceProcAddr(Object instance, const char* wanted) {
  static Object known;
  if (instance && instance != known) {
    known = instance;
    WRAPPED(FIND) CALLED(FIND)
  }
  if (instance) {
    WRAPPED(OFFER)
  }
  return vk.GetInstanceProcAddr(instance, wanted);
}

// Opens the driver that the user has named for ncnn, or else the system's loader. Returns whether there is one.
EXPORT int tracer_open_vulkan(void) {
  const char* named = getenv("NCNN_VULKAN_DRIVER");
  void* library = named && *named ? open_library(named) : NULL;
  for (const char* const* name = LOADERS; !library && *name; name++) library = open_library(*name);
  if (!library) return 0;
  Result(VKAPI * negotiate)(uint32_t*) = find_symbol(library, "vk_icdNegotiateLoaderICDInterfaceVersion");
  uint32_t version = 5;
  if (negotiate && negotiate(&version)) return 0;
  vk.GetInstanceProcAddr = find_symbol(library, negotiate ? "vk_icdGetInstanceProcAddr" : "vkGetInstanceProcAddr");
  return vk.GetInstanceProcAddr != NULL;
}

// Returns whether ncnn has made its instance through this library. A build that links Vulkan itself does not.
EXPORT int tracer_is_used(void) { return vk.CreateDevice != NULL; }

EXPORT void tracer_start(int wanted) {
  trace.open = 1, trace.overflowed = 0, trace.wanted = wanted;
  trace.count = 0, trace.own_time = 0;
}

EXPORT void tracer_mark(void) { note(MARK, 0, 0); }

// Closes the trace. Returns how many integers `*events` has, which last until the next start; 0 if memory ran out.
EXPORT size_t tracer_stop(const int64_t** events) {
  if (trace.gpu) note(CLOCK_INFO, trace.gpu->timestamp_bits, trace.gpu->timestamp_period);
  note(END, 0, trace.own_time);
  for (size_t index = 0; index < trace.count; index++) {
    Event* event = &trace.events[index];
    event->begin = read_timestamp(trace.gpu, (int32_t)event->begin);
    event->end = read_timestamp(trace.gpu, (int32_t)event->end);
  }
  if (trace.gpu) reuse_timestamps(trace.gpu);
  trace.open = 0, trace.wanted = 0, trace.gpu = NULL;
  *events = (const int64_t*)trace.events;
  return trace.overflowed ? 0 : trace.count * (sizeof(Event) / sizeof(int64_t));
}
