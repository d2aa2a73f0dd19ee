// The part of Vulkan 1.0 that the tracer uses, laid out as its specification defines.
#include "system.h"

typedef void* Object;     // an instance, a physical device, a device, a queue or a command buffer
typedef uint64_t Handle;  // anything else
typedef int32_t Result;   // 0 is success

enum { SUBMIT_INFO = 4, QUERY_POOL_INFO = 11, COMMAND_POOL_INFO = 39, ALLOCATE_INFO = 40, BEGIN_INFO = 42 };
enum { TIMESTAMP_QUERIES = 2, RESULTS_IN_64_BITS = 1, RESULTS_WITH_AVAILABILITY = 4, RESETTABLE_BUFFERS = 2 };
enum { BOTTOM_OF_PIPE = 0x2000, HOST_READ = 0x2000, HOST_WRITE = 0x4000 };

typedef struct {
  uint32_t type;
  const void* next;
} Head;

typedef struct {
  uint32_t type;
  const void* next;
  uint32_t access_before, access_after, families[2];
  Handle buffer;
  uint64_t offset, size;
} BufferBarrier;

typedef struct {
  Head head;
  uint32_t flags, family;
} CommandPoolInfo;

typedef struct {
  Head head;
  Handle pool;
  uint32_t level, count;
} AllocateInfo;

typedef struct {
  Head head;
  uint32_t flags;
  const void* inheritance;
} BeginInfo;

typedef struct {
  Head head;
  uint32_t flags, query_type, count, statistics;
} QueryPoolInfo;

typedef struct {
  Head head;
  uint32_t wait_count;
  const void *waits, *wait_stages;
  uint32_t count;
  const Object* commands;
  uint32_t signal_count;
  const void* signals;
} SubmitInfo;

typedef struct {
  uint32_t flags, queues, timestamp_bits, granularity[3];
} Family;

typedef struct {
  uint64_t size, alignment;
  uint32_t memory_types;
} Requirements;

typedef struct {
  uint32_t identity[73];
  struct {
    uint32_t counts[11];
    uint64_t granularities[2];
    uint32_t more_counts[59];
    size_t map_alignment;
    uint64_t offset_alignments[3];
    uint32_t offsets_and_samples[22];
    uint32_t timestamp_period;  // a float's bits
  } limits;
  uint32_t rest[64];
} Properties;

// Functions that the tracer stands in for.
#define WRAPPED(F)                                                                                   \
  F(Result, CreateDevice, Object, const void*, const void*, Object*)                                 \
  F(Result, CreateCommandPool, Object, const CommandPoolInfo*, const void*, Handle*)                 \
  F(Result, BeginCommandBuffer, Object, const BeginInfo*)                                            \
  F(Result, ResetCommandBuffer, Object, uint32_t)                                                    \
  F(Result, CreateFence, Object, const void*, const void*, Handle*)                                  \
  F(Result, ResetFences, Object, uint32_t, const Handle*)                                            \
  F(void, DestroyFence, Object, Handle, const void*)                                                 \
  F(Result, QueueSubmit, Object, uint32_t, const SubmitInfo*, Handle)                                \
  F(Result, WaitForFences, Object, uint32_t, const Handle*, uint32_t, uint64_t)                      \
  F(void, CmdBindPipeline, Object, uint32_t, Handle)                                                 \
  F(void, CmdDispatch, Object, uint32_t, uint32_t, uint32_t)                                         \
  F(void, CmdCopyBuffer, Object, Handle, Handle, uint32_t, const void*)                              \
  F(void, CmdCopyImage, Object, Handle, uint32_t, Handle, uint32_t, uint32_t, const void*)           \
  F(void, CmdCopyBufferToImage, Object, Handle, Handle, uint32_t, uint32_t, const void*)             \
  F(void, CmdCopyImageToBuffer, Object, Handle, uint32_t, Handle, uint32_t, const void*)             \
  F(void, CmdPipelineBarrier, Object, uint32_t, uint32_t, uint32_t, uint32_t, const void*, uint32_t, \
    const BufferBarrier*, uint32_t, const void*)                                                     \
  F(Result, BindImageMemory, Object, Handle, Handle, uint64_t)                                       \
  F(void, DestroyBuffer, Object, Handle, const void*)                                                \
  F(void, FreeMemory, Object, Handle, const void*)                                                   \
  F(Result, CreateShaderModule, Object, const void*, const void*, Handle*)                           \
  F(Result, CreateComputePipelines, Object, Handle, uint32_t, const void*, const void*, Handle*)

// Functions that it only calls.
#define CALLED(F)                                                                                       \
  F(void, GetPhysicalDeviceProperties, Object, Properties*)                                             \
  F(void, GetPhysicalDeviceQueueFamilyProperties, Object, uint32_t*, Family*)                           \
  F(void, GetDeviceQueue, Object, uint32_t, uint32_t, Object*)                                          \
  F(void, GetImageMemoryRequirements, Object, Handle, Requirements*)                                    \
  F(Result, AllocateCommandBuffers, Object, const AllocateInfo*, Object*)                               \
  F(Result, EndCommandBuffer, Object)                                                                   \
  F(Result, QueueWaitIdle, Object)                                                                      \
  F(Result, CreateQueryPool, Object, const QueryPoolInfo*, const void*, Handle*)                        \
  F(Result, GetQueryPoolResults, Object, Handle, uint32_t, uint32_t, size_t, void*, uint64_t, uint32_t) \
  F(void, CmdResetQueryPool, Object, Handle, uint32_t, uint32_t)                                        \
  F(void, CmdWriteTimestamp, Object, uint32_t, Handle, uint32_t)

#define DECLARE(result, name, ...) result(VKAPI* name)(__VA_ARGS__);

// The real ones.
static struct {
  void*(VKAPI* GetInstanceProcAddr)(Object, const char*);
  WRAPPED(DECLARE) CALLED(DECLARE)
} vk;
